# What a container starts with: sh -c "$(cat boot.sh)" NAME FOLDER "$(cat init.sh)" [COMMAND...]
# It runs the commands, and then becomes init.sh with a command line that no job's `pkill -f` will match.
root=$1 init=$2
shift 2
fail() {
  printf '%s\n' "$*" >&2
  printf '%s' "$*" >/dev/termination-log
  exit 1
}

# GKE mounts NVIDIA's driver here, and only CUDA images look for it.
if [ -d /usr/local/nvidia/lib64 ]; then
  export PATH="$PATH:/usr/local/nvidia/bin"
  export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64"
fi

# A trap runs only between commands, or during `wait`.
trap 'exit 143' TERM
for command in "$@"; do
  bash -c "$command" &
  wait $! || fail "post_provision_runcmd exited with $?: $command"
done

printf '%s' "$init" >"$root/init" || fail "$root cannot be written"
exec sh "$root/init" "$root"
