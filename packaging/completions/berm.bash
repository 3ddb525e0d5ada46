# berm's completion for bash-completion. berm itself knows the candidates.

_berm() {
    local cur prev words cword answer
    _init_completion -n =:@ || return
    mapfile -t answer < <(berm complete -- "${words[@]:1:cword-1}" "$cur" 2>/dev/null)

    case ${answer[0]-} in
    files) cur=${cur#--*=} && _filedir ;;
    dirs) cur=${cur#--*=} && _filedir -d ;;
    words)
        answer=("${answer[@]:1}")
        COMPREPLY=("${answer[@]%%$'\t'*}")
        __ltrim_colon_completions "${cur#--*=}"
        ;;
    command*)
        # In COMP_WORDS, bash has cut these words at each = and :.
        local before offset=0 IFS=
        before=${words[*]:0:cword+1-${answer[0]#* }}
        while [[ $before && $offset -lt $COMP_CWORD ]]; do
            before=${before#"${COMP_WORDS[offset++]}"}
        done
        IFS=$' \t\n'
        _command_offset "$offset"
        ;;
    esac
}

complete -F _berm berm
