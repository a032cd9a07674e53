//! Keeps the generated part of `docs/kubeadm-commands.md` equal to the command line.

use clap::{Arg, Command};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/kubeadm-commands.md");
const MARKER: &str =
    "<!-- Generated from here on, by: INSTA_UPDATE=always cargo test -p careen --bin careen reference -->\n";

#[test]
fn the_page_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (introduction, _) = page.split_once(MARKER).unwrap();
    let root = super::root();
    let mut current = format!("{introduction}{MARKER}\n## Flags of every command\n{}", arguments(&root));
    current.extend(root.get_subcommands().map(|command| section(command.get_name(), command)));
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        std::fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "{PAGE} is stale: run this test with INSTA_UPDATE=always");
    }
}

fn section(path: &str, command: &Command) -> String {
    let level = if path.contains(' ') { "###" } else { "##" };
    let mut text = format!("\n{level} `{path}`\n\n{}.\n{}", about(command), arguments(command));
    // The targets of `certs renew` differ only in name.
    if let Some(all) = command.find_subcommand("all") {
        let rows = shown(command).map(|target| (target.get_name().to_owned(), about(target)));
        return text + &table("Target", rows) + &arguments(all);
    }
    for inner in shown(command) {
        text += &match inner.get_name() {
            "phase" => {
                format!("\n### `{path} phase`\n\n{}.\n{}", about(inner), table("Phase, in order", phases("", inner)))
            }
            name => section(&format!("{path} {name}"), inner),
        };
    }
    text
}

fn shown(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| !inner.is_hide_set())
}

fn phases(prefix: &str, parent: &Command) -> Vec<(String, String)> {
    let with_children = |phase: &Command| {
        let path = format!("{prefix}{}", phase.get_name());
        [vec![(path.clone(), about(phase))], phases(&format!("{path}/"), phase)].concat()
    };
    shown(parent).filter(|phase| phase.get_name() != "all").flat_map(with_children).collect()
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

fn arguments(command: &Command) -> String {
    table("Argument", command.get_arguments().filter(|argument| !argument.is_hide_set()).map(argument))
}

fn argument(argument: &Arg) -> (String, String) {
    let mut names: Vec<_> = argument.get_short().map(|short| format!("-{short},")).into_iter().collect();
    names.extend(argument.get_long().map(|long| format!("--{long}")));
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        if !argument.is_require_equals_set() {
            names.extend(argument.get_value_names().into_iter().flatten().map(ToString::to_string));
            let values: Vec<_> = argument.get_possible_values().iter().map(|one| one.get_name().to_owned()).collect();
            help.extend((!values.is_empty()).then(|| format!(" ({})", values.join(", "))));
        }
        help.extend(argument.get_default_values().iter().map(|value| format!(" [default: {}]", value.display())));
    }
    help.extend(argument.is_required_set().then_some(" [required]"));
    (names.join(" "), help)
}

fn table(title: &str, rows: impl IntoIterator<Item = (String, String)>) -> String {
    let row =
        |(name, text): (String, String)| format!("| `{name}` | {} |\n", text.replace('|', r"\|").replace('<', r"\<"));
    let rows: String = rows.into_iter().map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| {title} | Meaning |\n|---|---|\n{rows}") }
}
