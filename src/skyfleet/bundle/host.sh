# Runs in bash on a machine that is reached over SSH, with these arguments:
#   FOLDER BUILD call MODULE       runs that program of the runtime
#   FOLDER BUILD call-any MODULE   the same, with an earlier build if this one is absent
#   FOLDER BUILD install ARCH      reads the bundle from standard input
#   FOLDER BUILD has ARCH
# FOLDER is a path, or empty for the home if that is on the machine's own disk and /var/tmp if not.
# Exit status 75 means that the runtime is absent, and standard output has the architecture.
set -e
folder=$1 build=$2 action=$3
fail() {
  printf '%s' "$*" >&2
  exit 1
}

if [[ -z $folder ]]; then
  case $(stat -f -c %T ~ 2>/dev/null) in
    ext* | xfs | btrfs | zfs | f2fs | overlayfs | tmpfs) folder='~' ;;
    *) folder=/var/tmp ;;
  esac
fi
root=${folder/#\~/$HOME}/skyfleet-$UID
[[ $folder != '~' ]] || root=$HOME/.skyfleet-node
[[ ! -e $root || -O $root ]] || fail "$root belongs to someone else"

architecture=$4
[[ $action != call* ]] || architecture=$(uname -m)
runtimes=$root/runtimes/$architecture
if [[ $action == call-any && ! -e $runtimes/$build ]]; then
  for earlier in "$runtimes"/*; do
    [[ -e $runtimes/$build && $runtimes/$build -nt $earlier ]] || build=${earlier##*/}
  done
fi

if [[ $action != install ]]; then
  [[ -e $runtimes/$build ]] || { echo "$architecture" && exit 75; }
  [[ $action == has ]] || exec "$runtimes/$build/bin/skyfleet-agent" -I -m "$4"
  exit
fi

[[ $(uname -s) == Linux ]] || fail "it runs $(uname -s), and a node must run Linux"
mkdir -p "${root%/*}"
mkdir -m 700 "$root" 2>/dev/null || [[ -O $root ]] || fail "$root cannot be made"
umask 022 # an image's user must be able to read it
mkdir -p "$runtimes"
staged=$(mktemp -d "$runtimes/.staged-XXXXXX")
trap 'rm -rf "$staged"' EXIT
chmod 755 "$staged"
gzip -dc | tar -xof - -C "$staged"
if [[ $architecture == "$(uname -m)" ]]; then
  problem=$("$staged/bin/skyfleet-agent" -I -m compileall -q "$staged"/lib/*/site-packages/skyfleet_* 2>&1) ||
    fail "the agent's Python, which needs glibc 2.17 or later, does not start: ${problem#*"$staged/"}"
fi
mv -T "$staged" "$runtimes/$build" 2>/dev/null || [[ -e $runtimes/$build ]]
