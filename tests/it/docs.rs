//! The manual's references, checked against the code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use rookery::Settings;
use rookery::testing::Say;
use serde_json::Value;

use crate::support::Site;

fn files(extension: &str) -> Vec<(PathBuf, String)> {
    let paths = ignore::WalkBuilder::new(env!("CARGO_MANIFEST_DIR")).require_git(false).build();
    let paths = paths.flatten().map(ignore::DirEntry::into_path);
    let wanted = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    wanted.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name)).unwrap()
}

/// The cells of each table row that starts with code.
fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let rows = text.lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| row.split('|').skip(1).map(|cell| cell.trim()).collect())
}

fn code(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The keys that the table at `path` takes, as its refusal of another one lists them.
fn keys(path: &str) -> Vec<String> {
    let refusal = Settings::default().set(&format!("{path}qqq=0")).unwrap_err().message;
    let known = refusal
        .split_once("known here: ")
        .map(|(_, known)| known.split(", ").map(|key| format!("{path}{key}")).collect());
    known.unwrap_or_else(|| keys(&format!("{path}NAME.")))
}

#[test]
fn the_settings_page_has_every_key_with_its_default() {
    let mut settings = Settings::default();
    settings.providers.insert("NAME".into(), Default::default());
    let defaults = serde_json::json!(settings);
    let default = |key: &str| match defaults.pointer(&format!("/{}", key.replace('.', "/"))) {
        Some(Value::Number(number)) => number.as_f64().unwrap().to_string(),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Bool(flag)) => flag.to_string(),
        _ => String::new(),
    };
    let real = keys("").into_iter().flat_map(|section| keys(&format!("{section}.")));
    let real: BTreeMap<_, _> = real.map(|key| (key.clone(), default(&key))).collect();
    let text = page("settings.md");
    let listed = rows(text.split_once("## Keys").unwrap().1);
    assert_eq!(
        listed.map(|row| (row[0].replace('`', ""), row[1].to_owned())).collect::<BTreeMap<_, _>>(),
        real
    );
}

#[tokio::test]
async fn the_command_page_has_every_command_and_option() {
    let site = Site::new(async |_| Say::text("unused")).await;
    let options = |help: &str| -> BTreeSet<String> {
        let starts =
            help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        let names =
            starts.filter_map(|line| line.split_whitespace().find(|word| word.starts_with("--")));
        names.filter(|name| !["--help", "--version"].contains(name)).map(Into::into).collect()
    };
    let (help, text) = (site.ok(&["--help"]).await, page("cli.md"));
    let mut real: BTreeMap<_, _> =
        options(&help).into_iter().map(|name| (name, BTreeSet::new())).collect();
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    for name in commands
        .filter_map(|line| line[2..].split([' ', ',']).next())
        .filter(|name| !["", "help"].contains(name))
    {
        real.insert(name.into(), &options(&site.ok(&[name, "--help"]).await) - &options(&help));
    }
    let listed = rows(&text).map(|row| {
        let name = row[0].trim_matches('`').split(' ').next().unwrap().to_owned();
        (name, code(row[2]).map(Into::into).collect())
    });
    assert_eq!(listed.collect::<BTreeMap<_, _>>(), real);
}

#[test]
fn each_test_that_the_guarantees_name_exists() {
    let (text, source): (_, String) =
        (page("guarantees.md"), files("rs").into_iter().map(|file| file.1).collect());
    let names: Vec<_> = code(&text).filter(|name| name.contains('_')).collect();
    assert!(names.len() > 9);
    assert_eq!(names.iter().find(|name| !source.contains(&format!("fn {name}("))), None);
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    for (path, text) in files("md") {
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.is_empty() && !target.contains("://")) {
            assert!(
                path.parent().unwrap().join(target).exists(),
                "{} links to {target}",
                path.display()
            );
        }
    }
}

#[test]
fn each_module_imports_only_from_those_above_it_in_the_architecture() {
    let text = page("architecture.md");
    let order: Vec<_> = rows(&text).flat_map(|row| code(row[0]).collect::<Vec<_>>()).collect();
    let mut imports = 0;
    for (path, source) in files("rs") {
        let Ok(inside) = path.strip_prefix(Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
        else {
            continue;
        };
        let module = inside.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if ["lib", "main"].contains(&module)
            || inside.iter().any(|part| part.to_str().unwrap().starts_with("tests"))
        {
            continue;
        }
        let place = |name| order.iter().position(|known| *known == name).expect(name);
        for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
            for used in line.split("crate::").skip(1) {
                let used = used
                    .trim_start_matches('{')
                    .split(|it: char| !it.is_alphabetic())
                    .next()
                    .unwrap();
                assert!(place(used) <= place(module), "{}: {line}", path.display());
                imports += 1;
            }
        }
    }
    assert!(imports > 100, "{imports}");
}
