"""The scripts that run in a sandbox. They need `sh`, `tar` and `find`, and take every name as data."""

# Prints the folder for the home, how to call `stat` if there is one, the option that keeps GNU tar from
# reading escapes in names, and whether the user is root.
PROBE = """
command -v tar >/dev/null && command -v find >/dev/null || { echo "tar or find is missing" >&2; exit 1; }
if [ -w /sandbox ] || [ -w / ]; then echo /sandbox; else echo /tmp/sandbox; fi
if stat -c %z / >/dev/null 2>&1; then echo stat
elif busybox stat -c %z / >/dev/null 2>&1; then echo busybox stat
else echo; fi
if tar --no-unquote --version >/dev/null 2>&1; then echo --no-unquote; else echo; fi
if [ -O / ]; then echo root; else echo; fi
"""

# FOLDER; a tar on the standard input.
UNPACK = 'cd "$1" && umask 022 && exec tar -xof -'

# Without `read -d`, a name with a newline or a backslash has to come in the escapes of `printf %b`.
_READ_NAME = """
read_name() {
  IFS= read -r name || return
  case $name in *\\\\*) name=$(printf %bx "$name"); name=${name%x};; esac
}
"""

# FOLDER OPTION; the names on the standard input. Not every busybox has `tar -T`.
PACK = f"""{_READ_NAME}
cd "$1" && set -- $2 || exit
while read_name; do set -- "$@" "$name"; done
exec tar -cf - "$@"
"""

# FOLDER; the names on the standard input.
REMOVE = f"""{_READ_NAME}
# Not every busybox has `find -delete`, but those have `rm`.
remove() {{ find "$@" -depth -delete 2>/dev/null || rm -rf "$@"; }}
cd "$1" && set -- || exit
while read_name; do
  if [ -e "$name" ] || [ -h "$name" ]; then set -- "$@" "$name"; fi
  if [ $# -ge 200 ]; then remove "$@" || exit; set --; fi
done
[ $# = 0 ] || remove "$@"
"""

# FOLDER; on the standard input, patterns: after `+` for a folder that stays, and after `-` for one above
# such a folder. Prints all else, without what lies below it; and the temporary folders' entries.
STRAYS = f"""{_READ_NAME}
cd "$1" && set -- -path . -o -path ./.snap-clock -type f || exit
while read_name; do
  case $name in ./+*) set -- "$@" -o -path "./${{name#./+}}" -type d -prune;;
  *) set -- "$@" -o -path "./${{name#./-}}" -type d;; esac
done
find . "$@" -o -prune -print0 || exit
# A temporary folder that is a mount may be the host's own.
find / -xdev -path / -o -path /var -o -path /tmp -o -path /var/tmp -o -prune -path '*/tmp/*' -print0 || :
"""

# HOME STAT; describes what a command could write outside the home and the temporary folders. Merely importing
# a Python module writes to `__pycache__`, so that is left out, and with it the times of folders.
SYSTEM = """
home=$1 stat=$2 && set -- /
[ ! -r /proc/mounts ] || while read -r _ place type options _; do
  case $place in / | /proc | /proc/* | /sys | /sys/* | /tmp/* | /var/tmp/*) continue;; esac
  case $type,$options in devpts,*) ;; *,rw*) set -- "$@" "$(printf %b "$place")";; esac
done </proc/mounts
shorten() {
  if command -v sort && command -v md5sum; then sort | md5sum
  else while IFS= read -r line; do printf '%s\\n' "$line"; done; fi
}
export TZ=UTC0 LC_ALL=C
{
  for top; do
    find "$top" -xdev \\( -path "$home" -o -path /tmp -o -path /var/tmp -o -name __pycache__ \\) -prune -o \\
      \\( -type f -o -type l ! -path '/dev/*' \\) -exec $stat -c '%s %z %n' {} + \\
      -o -exec $stat -c '%f %n' {} +
  done 2>/dev/null
} | shorten
"""

# No path holds two slashes in a row, so they can begin a record whatever the names are.
_FORMAT = "'//%f %h %i %s %z/%n'"

# FOLDER STAT; on the standard input, patterns for the folders not to enter.
LIST = f"""{_READ_NAME}
if [ -h "$1" ]; then echo "the workspace has been replaced by a link" >&2; exit 1; fi
cd "$1" && stat=$2 && set -- -name .git || exit
[ -O / ] || [ -z "$stat" ] || set -- "$@" -o -type d ! -perm -500
while read_name; do set -- "$@" -o -path "$name"; done
if [ -n "$stat" ]; then
  export TZ=UTC0 LC_ALL=C
  exec find . \\( \\( "$@" \\) -prune -o ! -name '' \\) -exec $stat -c {_FORMAT} {{}} +
fi
for type in d f l p s; do
  printf '%s\\000' $type && find . \\( \\( "$@" \\) -prune -o ! -name '' \\) -type $type -print0 || exit
done
"""

# FOLDER STAT NAME...
STAT = f'cd "$1" && stat=$2 && shift 2 && TZ=UTC0 LC_ALL=C exec $stat -c {_FORMAT} "$@"'

# FOLDER STAT; changes a file there, and prints its stat.
CLOCK = f'cd "$1" && echo >.snap-clock && TZ=UTC0 LC_ALL=C exec $2 -c {_FORMAT} ./.snap-clock'

# FOLDER PROGRAM [SEARCH_PATH]; prints what is missing.
CHECK_COMMAND = """
cd "$1" 2>/dev/null || { echo folder; exit; }
case $2 in */*) [ -f "$2" ] && [ -x "$2" ] || echo program; exit;; esac
IFS=:; set -f
for folder in ${3:-$PATH}; do [ -f "$folder/$2" ] && [ -x "$folder/$2" ] && exit; done
echo program
"""
