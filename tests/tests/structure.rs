//! The shape of the core: which module and which crate may depend on which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

/// The modules of `thinwall-kernel`, from the lowest floor up, as its `lib.rs` describes them.
const FLOORS: &[&[&str]] = &[
    &["backend", "error", "exit", "sys"],
    &["counters", "fd", "fs", "ipc", "limits", "mm", "robust_list", "signal", "stop"],
    &["process"],
    &["call", "layer"],
    &["syscalls"],
    &["dispatch"],
    &["run"],
];

/// Each name, and the names that it depends on.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn tokens(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// Adds the names that code takes from its crate's root. It lies `depth` modules below that.
fn root_names(mut code: &[TokenTree], depth: usize, names: &mut BTreeSet<String>) {
    while let [first, rest @ ..] = code {
        let supers = code
            .chunks(3)
            .take_while(|it| matches!(it, [a, b, _] if is(a, "super") && is(b, ":")))
            .count();
        let path = match rest {
            [colon, _, path @ ..] if is(first, "crate") && is(colon, ":") => path,
            _ if supers == depth => &code[3 * supers..],
            _ => &[],
        };
        match path.first() {
            Some(TokenTree::Group(list)) => {
                let list = tokens(list.stream());
                names.extend(
                    list.split(|it| is(it, ",")).filter_map(|it| Some(it.first()?.to_string())),
                );
            }
            Some(name) => _ = names.insert(name.to_string()),
            None => {}
        }
        code = match code {
            [keyword, _, TokenTree::Group(body), rest @ ..] if is(keyword, "mod") => {
                root_names(&tokens(body.stream()), depth + 1, names);
                rest
            }
            [TokenTree::Group(group), rest @ ..] => {
                root_names(&tokens(group.stream()), depth, names);
                rest
            }
            _ => &code[(3 * supers).max(1)..],
        };
    }
}

/// The source files of a module, each with its depth.
fn files(path: PathBuf, depth: usize) -> Vec<(PathBuf, usize)> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path(), depth + 1)).collect(),
        Err(_) if path.ends_with("mod.rs") => vec![(path, depth - 1)],
        Err(_) => vec![(path, depth)],
    }
}

/// What each top-level module of a crate imports of the others, also through `lib.rs`.
fn imports(name: &str) -> Graph {
    let source = repository().join("crates").join(name).join("src");
    let read = |path: &Path| tokens(fs::read_to_string(path).unwrap().parse().unwrap());
    let mut graph = Graph::new();
    for path in fs::read_dir(&source).unwrap().map(|entry| entry.unwrap().path()) {
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if module != "lib" {
            let names = graph.entry(module).or_default();
            files(path, 1).iter().for_each(|(file, depth)| root_names(&read(file), *depth, names));
        }
    }

    // An item that `lib.rs` re-exports counts as its module.
    let mut homes: BTreeMap<_, _> =
        graph.keys().map(|module| (module.clone(), module.clone())).collect();
    for statement in read(&source.join("lib.rs")).split(|it| is(it, ";")) {
        let path =
            statement.iter().skip_while(|it| !is(it, "use")).skip(1).map(ToString::to_string);
        let path = path.collect::<Vec<_>>().join(" ");
        let mut words = path
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|it| !["", "crate", "self"].contains(it));
        if let Some(module) = words.next().filter(|module| graph.contains_key(*module)) {
            words.for_each(|item| _ = homes.entry(item.to_owned()).or_insert(module.to_owned()));
        }
    }
    for (module, names) in &mut graph {
        assert!(!names.contains("*"), "{name}::{module} imports all of its crate's root");
        *names = names
            .iter()
            .filter_map(|name| homes.get(name))
            .filter(|home| *home != module)
            .cloned()
            .collect();
    }
    graph
}

/// All that `start` depends on, directly or not.
fn reach<'a>(graph: &'a Graph, start: &str) -> BTreeSet<&'a str> {
    let (mut found, mut next) = (BTreeSet::new(), Vec::from_iter(&graph[start]));
    while let Some(name) = next.pop() {
        if found.insert(name.as_str()) {
            next.extend(&graph[name]);
        }
    }
    found
}

/// The dependencies of each package, with those of every feature and target.
fn packages() -> Graph {
    #[derive(serde::Deserialize)]
    struct Lock {
        package: Vec<Package>,
    }

    #[derive(serde::Deserialize)]
    struct Package {
        name: String,
        #[serde(default)]
        dependencies: Vec<String>,
    }

    let lock: Lock =
        toml::from_str(&fs::read_to_string(repository().join("Cargo.lock")).unwrap()).unwrap();
    let mut graph = Graph::new();
    for Package { name, dependencies } in lock.package {
        let names = dependencies.iter().filter_map(|it| it.split(' ').next()).map(str::to_owned);
        graph.entry(name).or_default().extend(names);
    }
    graph
}

#[test]
fn no_module_of_the_kernel_imports_from_a_higher_floor() {
    let floor = |module: &str| {
        let floor = FLOORS.iter().position(|modules| modules.contains(&module));
        floor.unwrap_or_else(|| panic!("give `{module}` a floor, here and in the kernel's lib.rs"))
    };
    for (module, imported) in imports("kernel") {
        let own = floor(&module);
        let higher: Vec<_> = imported.iter().filter(|other| floor(other) > own).collect();
        assert!(higher.is_empty(), "`{module}` imports from {higher:?}; move what both need down");
    }
}

#[test]
fn no_modules_form_a_cycle() {
    for name in ["kernel", "kernel-iface", "thinwall"] {
        let graph = imports(name);
        let cyclic: Graph =
            graph.clone().into_iter().filter(|(it, _)| reach(&graph, it).contains(&**it)).collect();
        assert!(cyclic.is_empty(), "these modules of {name} import each other: {cyclic:#?}");
    }
}

#[test]
fn the_kernel_and_the_layers_do_not_depend_on_wasmtime() {
    let packages = packages();
    let has_wasmtime = |name| reach(&packages, name).iter().any(|it| it.starts_with("wasmtime"));
    assert_eq!(
        ["thinwall-kernel", "thinwall-layers", "thinwall-kernel-iface"].map(has_wasmtime),
        [false, false, true]
    );
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    let code = "use crate::{a::X, b}; use super::super::c; use super::sibling; pub(crate) struct S;
        fn f() { m!(crate::d::g()) } // crate::comment
        mod tests { use super::super::uncle; use super::super::super::e; }";
    let mut names = BTreeSet::new();
    root_names(&tokens(code.parse().unwrap()), 2, &mut names);
    assert_eq!(Vec::from_iter(names), ["a", "b", "c", "d", "e"]);
    // This one comes through a re-export.
    assert!(imports("thinwall")["command"].contains("stdio"));
}
