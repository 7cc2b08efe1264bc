name: Nightly checks

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  full:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    container:
      image: debian:12
      # The tests mount disk images and start containers, and an overlay cannot lie on the container's own.
      options: --privileged --init --volume /dev:/dev --volume /tmp --volume /var/tmp
    steps:
      - run: apt-get update && apt-get install --yes bzip2 ca-certificates git
      - uses: actions/checkout@v5
        with:
          # The upgrade tests take the earlier releases from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      # Git refuses a repository that belongs to another user.
      - run: chown -R root . && .ci/full
