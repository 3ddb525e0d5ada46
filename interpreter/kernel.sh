#!/bin/bash
# Runs each NUL-terminated command from the descriptor $1, and tells of its end on $2.
berm_requests=$1 berm_answers=$2
set --
shopt -s expand_aliases

while :; do
    trap '' INT
    IFS= read -r -d '' -u "$berm_requests" berm_command || exit 0
    trap 'return 130 2>/dev/null' INT
    eval "$berm_command"
    berm_status=$?
    # In the next call it would end the shell, and its state, unasked.
    set +e
    [ $berm_status = 0 ] ||
        printf '{"type":"error","name":"ExitStatus","value":"%d","traceback":""}\n' $berm_status \
            >&"$berm_answers"
    printf '{"type":"done"}\n' >&"$berm_answers"
done
