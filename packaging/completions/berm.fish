# berm's completion for fish. berm itself knows the candidates.

function __berm_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l answer (berm complete -- $words[2..] "$typed" 2>/dev/null)
    set -l flag (string match -r -- '^--[^=]*=' "$typed")
    set -l value (string replace -r -- '^--[^=]*=' '' "$typed")

    switch "$answer[1]"
        case files
            string join -- \n "$flag"(__fish_complete_path "$value")
        case dirs
            string join -- \n "$flag"(__fish_complete_directories "$value")
        case words
            string join -- \n "$flag"$answer[2..]
        case 'command *'
            set -l first (string replace 'command ' - $answer[1])
            set -l line (string escape -- $words) "$typed"
            complete -C (string join -- ' ' $line[$first..-1])
    end
end

complete -c berm -f -a '(__berm_complete)'
