# shellcheck shell=bash
# Completion for verbena. It reads the command's own help, and so knows the options of whichever version is installed.

_verbena_offer() { # CURRENT WORDS
  mapfile -t COMPREPLY < <(compgen -W "$2" -- "$1")
}

_verbena_subcommands() { # HELP
  sed -nE '/^(Subcommands|SUBCOMMANDS):/,/^$/s/^  ([a-z][a-z-]*).*/\1/p' <<<"$1"
}

# One line for each: its name, and what its value is called if it takes one.
_verbena_options() { # HELP
  sed -nE 's/^ {2,10}(-[a-zA-Z], *)?(--[a-z][a-z0-9-]*)([{][^}]*[}])?( [^ ]+)?.*/\2\4/p' <<<"$1"
}

_verbena_value_name() { # HELP OPTION
  local name value
  while read -r name value; do
    if [[ $name == "$2" ]]; then echo "$value"; fi
  done < <(_verbena_options "$1")
}

_verbena_complete_value() { # CURRENT VALUE_NAME
  case $2 in
  FILE* | DIR*) compopt -o default 2>/dev/null ;;
  *INTERFACE*) _verbena_offer "$1" "$(ls /sys/class/net 2>/dev/null)" ;;
  [a-z]*) _verbena_offer "$1" "${2//|/ }" ;;
  esac
}

_verbena_complete_program() { # CURRENT INDEX_OF_PROGRAM
  if declare -F _command_offset >/dev/null; then
    _command_offset "$2"
  elif (($2 == COMP_CWORD)); then
    mapfile -t COMPREPLY < <(compgen -c -- "$1")
  else
    compopt -o default 2>/dev/null
  fi
}

_verbena() {
  local current=${COMP_WORDS[COMP_CWORD]} verbena=${1/#\~/$HOME} subcommands=() help word at option='' value_name=''
  COMPREPLY=()
  help=$("$verbena" --help 2>/dev/null) || return
  for ((at = 1; at < COMP_CWORD; at++)); do
    word=${COMP_WORDS[at]}
    if [[ $word == = ]]; then # Bash makes three words of --name=value, and splits a value at each colon.
      value_name=$(_verbena_value_name "$help" "$option")
      value_name=${value_name:-VALUE}
    elif [[ $word == :* ]]; then
      value_name=VALUE
    elif [[ -n $value_name ]]; then
      value_name=''
    elif [[ ${subcommands[0]:-} == run && ($word == -- || $word != -*) ]]; then
      if [[ $word == -- ]]; then ((at++)); fi
      _verbena_complete_program "$current" "$at"
      return
    elif [[ $word == -* ]]; then
      option=$word value_name=$(_verbena_value_name "$help" "$word")
    elif _verbena_subcommands "$help" | grep -qxF -- "$word"; then
      subcommands+=("$word")
      help=$("$verbena" "${subcommands[@]}" --help 2>/dev/null)
    fi
  done

  if [[ -n $value_name ]]; then
    _verbena_complete_value "${current#=}" "$value_name"
  elif [[ $current == -* ]]; then
    _verbena_offer "$current" "$(_verbena_options "$help" | cut -d' ' -f1)"
  elif [[ ${subcommands[0]:-} == run ]]; then
    _verbena_complete_program "$current" "$COMP_CWORD"
  else
    _verbena_offer "$current" "$(_verbena_subcommands "$help")"
  fi
}

complete -F _verbena verbena
