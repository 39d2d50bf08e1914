"""Tab completion: `lrexp run -sc install=bash`. Hydra finds the candidates.

The shell scripts are lrexp's own. Hydra's take the first word for the whole command, so they would offer
config keys to `lrexp check`, and in fish no file names.
"""

import io
import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from lrexp.cli import COMMANDS
from lrexp.config.hydra_internals import argument_parser
from lrexp.config.search_path import CONFIG_GROUPS
from lrexp.errors import InputError
from lrexp.launch.program import split_command
from lrexp.store.commands import key_of

# Where there is no candidate, each falls back on file names.
BASH = r"""
_lrexp() {
    local line=${COMP_LINE:0:COMP_POINT} words found
    read -ra words <<< "$line."
    COMPREPLY=()
    if (( ${#words[@]} == 2 )); then
        COMPREPLY=($(compgen -W "COMMANDS" -- "$2"))
    elif [[ ${words[1]} == run ]]; then
        # bash replaces only $2, which starts after the last "=".
        local word=${line##* }
        local kept=${word%"$2"}
        while IFS= read -r found; do
            COMPREPLY+=("${found#"$kept"}")
            [[ $found == *[=./] ]] && compopt -o nospace 2> /dev/null
        done < <(COMP_LINE=$line "${1/#\~/$HOME}" run -sc query=bash 2> /dev/null)
    fi
    return 0
}
complete -o default -F _lrexp lrexp
"""
ZSH = r"""
_lrexp() {
    local -a found
    if (( CURRENT == 2 )); then
        compadd COMMANDS
        return
    elif [[ $words[2] == run ]]; then
        found=(${(f)"$(COMP_LINE="$words[1,CURRENT-1] $PREFIX" ${~words[1]} run -sc query=zsh 2> /dev/null)"})
    fi
    if (( $#found )); then
        compadd -Q -S '' -- ${(M)found:#*[=./]}
        compadd -Q -- ${found:#*[=./]}
    else
        compset -P '*='
        _files
    fi
}
compdef _lrexp lrexp
"""
FISH = r"""
function _lrexp
    set -l words (commandline -cpo)
    set -lx COMP_LINE (commandline -cp)
    set -l found ($words[1] run -sc query=fish 2> /dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        set -l word (string match -r '^(.*=|)(.*)' -- (commandline -ct))
        printf '%s\n' "$word[2]"(__fish_complete_path "$word[3]")
    end
end
complete -e -c lrexp
complete -c lrexp -n __fish_use_subcommand -f -a 'COMMANDS'
complete -c lrexp -n 'test (commandline -cpo)[2] = run 2> /dev/null' -f -a '(_lrexp)'
"""
# Hydra's help tells users of zsh to ask for bash's script, so one serves both.
ZSH_OR_BASH = 'if [ -n "${{ZSH_VERSION-}}" ]; then eval {}; else eval {}; fi'
INSTALL = ZSH_OR_BASH.format(shlex.quote(ZSH), shlex.quote(BASH))
UNINSTALL = ZSH_OR_BASH.format("compdef -d lrexp", "complete -r lrexp") + "; unset -f _lrexp"
SCRIPTS = {
    "install=bash": INSTALL,
    "install=zsh": INSTALL,
    "install=fish": FISH,
    "uninstall=bash": UNINSTALL,
    "uninstall=zsh": UNINSTALL,
    "uninstall=fish": "complete -e -c lrexp; functions -e _lrexp",
}
QUERIES = ("query=bash", "query=zsh", "query=fish")


def completion_request(words: Sequence[str]) -> str | None:
    """What `-sc` asks for, such as "install=bash". None if the arguments have no `-sc`."""
    given = argument_parser().parse_intermixed_args(split_command(words)[0])
    return " ".join(given.overrides) if given.shell_completion else None


def complete(request: str, run_hydra: Callable[[list[str]], None]) -> None:
    """Prints the shell script, or the candidates for the line in `COMP_LINE`, one on each line."""
    if request in SCRIPTS:
        print(SCRIPTS[request].replace("COMMANDS", " ".join(COMMANDS)).strip())
    elif request in QUERIES:
        for candidate in _candidates(os.environ.get("COMP_LINE", ""), run_hydra):
            print(candidate)
    else:
        raise InputError(
            f"-sc takes install=SHELL or uninstall=SHELL, with bash, zsh or fish, and not {request!r}."
        )


def _candidates(line: str, run_hydra: Callable[[list[str]], None]) -> list[str]:
    """The ways to finish the last word of a line such as "lrexp run -m schedule=cosine,w"."""
    before, _, word = line.rpartition(" ")
    key, equals, value = word.partition("=")
    if (
        " -- " in line or word.startswith("-") or value.startswith((".", "/"))
    ):  # The shell completes paths better.
        return []
    # A flag that lacks its value, as in `--config-dir <TAB>`, ends the process here, with no candidates.
    given, _ = argument_parser().parse_known_intermixed_args([w.strip("'\"") for w in before.split()[2:]])
    flags = ["--config-dir", str(Path(given.config_dir).expanduser())] if given.config_dir else []
    # Only the options decide which keys there are. Of several in a sweep, the first stands for all.
    options = [each.partition(",")[0] for each in given.overrides if key_of(each) in CONFIG_GROUPS]
    listed, comma, last = value.rpartition(",")
    os.environ["COMP_LINE"] = " ".join(["lrexp", *options, key + equals + last])
    with redirect_stdout(io.StringIO()) as output:
        run_hydra([*flags, "-sc", "query=fish"])  # which prints one on each line
    # Without the group that holds the schemas, which is not for users
    found = (each for each in output.getvalue().splitlines() if each and not each.startswith("lrexp"))
    return [each.replace("=", f"={listed}{comma}", 1) for each in found]
