#!/bin/sh
# A tour on a scratch copy of this project's own source, with a scratch store.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export SNAPSTORE_DIR="$scratch/store" PAGER=cat
cp -R store/snapstore .gitignore "$scratch"
mv "$scratch/.gitignore" "$scratch/snapstore"
cd "$scratch/snapstore"

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

show snap snapshot -m before
sed -i.bak 's/^_REPORT_INTERVAL = .*/_REPORT_INTERVAL = 0.1/' work.py && rm work.py.bak
echo "Notes for the next reader." >NOTES.md
show snap snapshot -m after
show snap diff @~1 @
show snap checkout @~1 ../before
show snap log
