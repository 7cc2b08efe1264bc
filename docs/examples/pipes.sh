#!/bin/sh
# A sandbox that is reached only through pipes, and has no snap: pipes.sh SCRIPT, in the project's folder.
set -eu
box=$(mktemp -d)
trap 'rm -rf "$box"' EXIT

# Put `ssh HOST` or `kubectl exec -i POD --` here.
inside() { (cd "$box" && "$@"); }

run=piped-$$
snap in --no-workspace --name "$run"
snap export "$run@base" | inside tar -xf -
inside sh -c "$1"
# If the pipe breaks, the tar has no end marker and nothing is staged.
inside tar -cf - . | snap out --run "$run" --tar -
snap stop --run "$run" --yes >/dev/null
snap apply --run "$run" --yes
