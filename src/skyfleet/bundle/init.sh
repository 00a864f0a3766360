# A node's first process: sh init.sh FOLDER
# It waits for the runtime, and keeps the agent alive. Exit status 0 means autodown.
root=$1

trap 'exit 143' TERM
trap : USR1
echo $$ >"$root/init.pid"
until [ -e "$root/agent/build" ]; do
  sleep 1 &
  wait $!
done

preempted='' agent=''
trap 'preempted=yes; kill -USR2 $agent' TERM
trap 'kill -HUP $agent' USR1
while [ -z "$preempted" ]; do
  read -r build <"$root/agent/build"
  "$root/runtimes/$build/bin/skyfleet-agent" -I -m skyfleet_agent "$root/agent" 2>>"$root/agent.log" &
  agent=$!
  wait $agent
  status=$?
  while kill -0 $agent 2>/dev/null; do
    wait $agent
    status=$?
  done
  [ $status != 0 ] || [ -n "$preempted" ] || exit 0
  # Until the agent has run once, there are no jobs to lose.
  if [ $status -le 128 ] && [ ! -e "$root/agent/agent.db" ]; then
    problem="the agent cannot start: $(tail -n 1 "$root/agent.log")"
    printf '%s\n' "$problem" >&2
    [ ! -e /dev/termination-log ] || printf '%s' "$problem" >/dev/termination-log
    exit 1
  fi
  sleep 0.2
done
exit 143
