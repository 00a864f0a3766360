# Installs or upgrades a node's runtime: sh -c "$(cat install.sh)" NAME FOLDER BUILD
# It prints "current", or the architecture. Then it reads a line with the bundle's size, and the bundle.
# Exit status 3 means that the image will never do, and standard error says why.
set -e
root=$1 build=$2
unfit() {
  printf '%s' "$*" >&2
  exit 3
}

present=
[ ! -e "$root/agent/build" ] || read -r present <"$root/agent/build"
if [ "$present" = "$build" ]; then
  echo current
  exit
fi
for loader in /lib/ld-musl-*; do
  [ ! -e "$loader" ] || [ -e /lib64/ld-linux-x86-64.so.2 ] || [ -e /lib/ld-linux-aarch64.so.1 ] ||
    unfit "it is built on musl, as Alpine is, and the agent needs glibc"
done
missing=
for program in bash tar gzip head mkdir mv rm sleep uname; do
  command -v $program >/dev/null || missing="$missing${missing:+, }$program"
done
[ -z "$missing" ] || unfit "it has no $missing"

uname -m
read -r size
staged=$root/runtimes/staged-$$
trap 'rm -rf "$staged"' EXIT
mkdir -p "$staged" "$root/agent"
head -c "$size" | gzip -dc | tar -xof - -C "$staged"

# A running agent is replaced only by one that is known to load.
check=pass
[ -z "$present" ] || check='import skyfleet_agent.service'
problem=$("$staged/bin/skyfleet-agent" -I -c "$check" 2>&1) ||
  unfit "the agent's Python, which needs glibc 2.17 or later, does not start: ${problem#*"$staged/"}"

[ ! -e "$staged/config.pb" ] || mv "$staged/config.pb" "$root/agent/"
# Earlier builds stay, since running jobs' keepers were started from them.
[ -e "$root/runtimes/$build" ] || mv "$staged" "$root/runtimes/$build"
echo "$build" >"$root/agent/build.$$"
mv "$root/agent/build.$$" "$root/agent/build"
if [ -s "$root/init.pid" ]; then
  read -r init <"$root/init.pid"
  kill -USR1 "$init"
fi
