/**
 * Shell completion. The shell asks `zea __complete WORDS...`, and the bundle that defines the command answers from that
 * definition, in the form that kubectl expects of a plugin's `kubectl_complete-zea`.
 */
import { writeSync } from "node:fs";
import type { Command, Option } from "commander";
import { asTyped, COMPLETE, ZEA } from "./invocation.ts";

/** The last line of an answer: whether the shell should offer files. */
const FILES = ":0";
const NO_FILES = ":4";
const NAMES_FILE = /file|path|dir|place/i;

/** Call it before parsing. It names the command as the user does, and ends the process if a shell was only asking. */
export function invoked(command: Command): Command {
  const [, , first, ...words] = process.argv;
  if (first !== COMPLETE) return command.name(command.name() === "zea" ? ZEA : asTyped(command.name()));
  writeSync(1, `${completions(command, words).join("\n")}\n`);
  return process.exit(0);
}

/** The last word is the one being typed. Each line has a candidate, then perhaps a tab and its description. */
function completions(root: Command, typed: readonly string[]): string[] {
  // bash makes three words of --flag=value.
  const words = typed.flatMap((word, at) => (word !== "=" ? word : at === typed.length - 1 ? "" : []));
  const [current = "", flag] = /^(--[^=]+)=(.*)$/s
    .exec(words.at(-1) ?? "")
    ?.slice(1)
    .reverse() ?? [words.at(-1)];
  let command = root;
  let pending: Option | undefined;
  let position = 0;
  const options = (): Option[] => {
    const all = command.createHelp().visibleOptions(command);
    // A command that runs by itself passes its flags on to its subcommands.
    return command.parent && command.parent !== root ? [...all, ...command.parent.options] : all;
  };
  for (const word of [...words.slice(0, -1), ...(flag ? [flag] : [])]) {
    const inner = command.commands.find((one) => one.name() === word);
    if (word.startsWith("-")) pending = options().find((one) => [one.long, one.short].includes(word) && one.required);
    else if (pending) pending = pending.variadic ? pending : undefined;
    else if (inner) command = inner;
    else position++;
  }

  const offer = (candidates: readonly string[]): string[] => [
    ...candidates.filter((one) => one.startsWith(current)),
    NO_FILES,
  ];
  if (current.startsWith("-") && !flag)
    return offer(options().map((one) => `${one.long ?? one.short}\t${one.description}`));
  if (pending)
    return pending.argChoices
      ? offer(pending.argChoices)
      : [NAMES_FILE.test(pending.flags.replace(/^[^<]*/, "")) ? FILES : NO_FILES];
  const inner =
    position === 0 ? command.commands.map((one) => `${one.name()}\t${one.description().split("\n")[0]}`) : [];
  const argument = command.registeredArguments[position];
  return argument && NAMES_FILE.test(argument.name()) ? [FILES] : offer([...inner, ...(argument?.argChoices ?? [])]);
}

export const SCRIPTS: Record<string, string> = {
  bash: `_zea() {
  local line
  COMPREPLY=()
  while IFS= read -r line; do
    case $line in
      ${FILES}) compopt -o default 2>/dev/null ;;
      :*) ;;
      *) COMPREPLY+=("\${line%%$'\\t'*}") ;;
    esac
  done < <("\${COMP_WORDS[0]}" ${COMPLETE} "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -F _zea zea
`,
  zsh: `#compdef zea
_zea() {
  local -a lines=("\${(@f)$("$words[1]" ${COMPLETE} "\${(@)words[2,CURRENT]}" 2>/dev/null)}")
  local -a found=("\${(@)\${(@)lines[1,-2]}/$'\\t'/:}")
  compset -P '--*='
  if [[ $lines[-1] == ${FILES} ]]; then _files; else _describe zea found; fi
}
if [[ $funcstack[1] == _zea ]]; then _zea; else compdef _zea zea; fi
`,
  fish: `function __zea_complete
  set -l words (commandline -opc)
  set -l current (commandline -ct)
  set -l lines ($words[1] ${COMPLETE} $words[2..] "$current" 2>/dev/null)
  set -l flag (string match -r -- '^--[^=]+=' "$current")
  for line in $lines
    switch $line
      case ${FILES}
        __fish_complete_path "$current"
      case ':*'
      case '*'
        printf '%s%s\\n' "$flag" $line
    end
  end
end
complete -c zea -f -a '(__zea_complete)'
`,
};
