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

edit() {
  sed "$2" "$1" >"$1.edited" && mv "$1.edited" "$1"
}

# The demo's own command is harmless, so it may run where nothing can isolate it.
provider=
snap run --dry-run -- true >/dev/null 2>&1 || provider="--provider local"

show snap snapshot -m "before the run"

printf '\n# A command works on a copy. The project is not touched.\n'
show snap run $provider --name tune -- sh -c '
  sed "s/^_REPORT_INTERVAL = .*/_REPORT_INTERVAL = 0.1/" work.py >edited && mv edited work.py
  echo "Progress is reported ten times a second." >NOTES.md' </dev/null
show snap diff

printf '\n# Meanwhile you edit another line of the same file, so a plain apply is refused.\n'
edit work.py 's/the call was cancelled/you cancelled the call/'
show snap apply --yes || [ $? -eq 3 ]

printf '\n# The two edits do not overlap, so they merge.\n'
show snap apply --yes --merge
show snap diff @ -U0

printf '\n# Undo takes back the run and keeps your edit.\n'
show snap undo --yes
show snap diff @ -U0
show snap log
