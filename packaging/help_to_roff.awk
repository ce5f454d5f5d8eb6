# Turns the --help of `verbena`, or of the subcommand that `command` names, into sections of a manual page.

function escaped(text) {
  gsub(/\\/, "\\e", text)
  gsub(/-/, "\\-", text)
  gsub(/'/, "\\(aq", text)
  return "\\&" text
}

function trimmed(text) {
  sub(/^ +/, "", text)
  return text
}

function end_example() {
  if (in_example) print ".EE\n.RE"
  in_example = 0
}

NR == 1 && command == "" { print ".SH NAME\nverbena \\- " $0 "\n.SH SYNOPSIS"; next }
NR == 1 { print ".SH VERBENA " toupper(command) }

/^$/ { end_example(); in_list = 0; print ".PP"; next }
sub(/^Usage: /, "") { print (command == "" ? "" : ".PP\n") ".B " escaped($0); next }
/^(Options|Subcommands|Positionals|OPTIONS|SUBCOMMANDS|POSITIONALS):$/ { in_list = 1; print ".SS " $0; next }

# An entry of a list. Its description begins after a gap, or on the next line.
in_list && /^  ? ? ? ? ? ? ? ? ? ?[^ ]/ {
  term = trimmed($0)
  gsub(/, +/, ", ", term)
  description = ""
  if (match(term, /  +/)) {
    description = substr(term, RSTART + RLENGTH)
    term = substr(term, 1, RSTART - 1)
  }
  gsub(/[{][^}]*[}]/, "", term)
  print ".TP\n.B " escaped(term)
  if (description != "") print escaped(description) "\n.br"
  next
}
in_list { print escaped(trimmed($0)) "\n.br"; next }

/^ / { if (!in_example++) print ".RS\n.EX"; print escaped(substr($0, 3)); next }
{ end_example(); print escaped($0) }
END { end_example() }
