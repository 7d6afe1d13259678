#!/bin/sh
# Makes a trainer's failure the container's, whatever the shell command around the trainer does with its status.
#
#   guard.sh run CMD...    runs CMD, and fails unless a launcher finished and none was left unfinished
#   guard.sh mark CMD...   counts CMD as one launcher, for a command whose launchers run in other pods

refuse() {
  printf '\nPREFLIGHT_GUARD: %s\n' "$1"
  exit 87
}

# A shell runs traps only between commands or in `wait`, and as PID 1 it ignores any signal that it does not trap.
supervise() {
  trap 'kill -TERM "$!" 2>/dev/null; exit 143' TERM
  trap 'kill -TERM "$!" 2>/dev/null; exit 130' INT
  # A background command would otherwise read from /dev/null.
  { "$@" <&9 9<&- & } 9<&0
  wait "$!" || exit
}

case "$#:$1" in
  [01]:*) ;;
  *:run)
    shift
    PREFLIGHT_MARKS=$(mktemp -d /tmp/preflight/marks.XXXXXX 2>/dev/null || mktemp -d) || refuse 'no folder is writable'
    export PREFLIGHT_MARKS
    supervise "$@"
    set -- "$PREFLIGHT_MARKS"/started.*
    [ ! -e "$1" ] || refuse 'the command exited 0, but its trainer failed or had not finished'
    set -- "$PREFLIGHT_MARKS"/finished.*
    [ -e "$1" ] || refuse 'the command exited 0 without running its trainer'
    exit 0
    ;;
  *:mark)
    shift
    preflight_marks=$PREFLIGHT_MARKS
    unset PREFLIGHT_MARKS
    [ -d "$preflight_marks" ] || exec "$@"
    : >"$preflight_marks/started.$$"
    supervise "$@"
    exec mv "$preflight_marks/started.$$" "$preflight_marks/finished.$$"
    ;;
esac
echo 'usage: guard.sh run|mark COMMAND...' >&2
exit 2
