# shellcheck shell=sh disable=SC2086 # Lists of process ids are meant to be split.
# Runs "$@", and ends all that it started once it exits or descriptor 3 reaches its end.
# On Linux this shell is a subreaper, so a process that detaches itself still stays below it.

# Sets $found to the processes to end, parents first, and succeeds if there are any.
find_all() {
  found=
  if [ -e /proc/$$/task/$$/children ]; then
    set -- $$
    while [ $# -gt 0 ]; do
      for list in /proc/"$1"/task/*/children; do
        children=
        read -r children <"$list"
        found="$found $children"
        set -- "$@" $children
      done
      shift
    done
  else
    found=$(exec pgrep -g $$)
  fi
  set -- $found
  found=
  for pid do
    [ "$pid" = $$ ] || [ "$pid" = "$watcher" ] || found="$found $pid"
  done
  [ -n "$found" ]
}

# SIGTERM, a second to clean up, then SIGKILL. What cannot be killed is given up after five.
end_all() {
  round=0
  while [ $round -lt 100 ] && find_all; do
    [ $round -eq 0 ] && kill -TERM $found
    [ $round -ge 20 ] && kill -KILL $found
    round=$((round + 1))
    command -p sleep 0.05
  done
}

(
  trap '' HUP INT QUIT TERM TSTP
  read -r watcher _ </proc/self/stat || watcher=$(exec /bin/sh -c 'echo $PPID')
  read -r _ <&3
  end_all
  kill -0 $$ || kill -KILL 0
) </dev/null >/dev/null 2>&1 &

# Caught rather than ignored, so that the program starts with the default handling.
trap : HUP INT QUIT TERM
# This shell's own remarks, such as "Killed", are no part of the program's output.
exec 3<&- 4>&2 2>/dev/null
(exec "$@" 2>&4 4>&-)
status=$?
exec </dev/null >/dev/null 4>&-
kill -KILL $!
wait $!
watcher=
end_all
exit $status
