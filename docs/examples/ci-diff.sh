#!/bin/sh
# Fails a CI job if a generator changes any file, and leaves the patch behind: ci-diff.sh PATCH COMMAND...
set -eu
patch=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export SNAPSTORE_DIR="$scratch/store"

before=$(snap snapshot .)
"$@"
snap diff "$before" --patch >"$patch"
snap diff "$before" --exit-code
