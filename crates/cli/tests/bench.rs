//! `thinwall bench`, as a script would use it. Nothing here depends on how long anything takes.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

const GOOD: &str = r#"(module (memory 1)
    (func (export "_start") (i32.store (i32.const 8) (i32.const 1))))"#;
const STRAY: &str = r#"(module (memory 1)
    (func $stray (export "_start") (i32.store (i32.const 100000) (i32.const 1))))"#;
const ENDLESS: &str = r#"(module (func (export "_start") (loop br 0)))"#;
/// Exits with 0 if it has two arguments.
const LINUX: &str = r#"(module
    (import "wali" "__cl_get_argc" (func $argc (result i32)))
    (import "wali" "SYS_exit" (func $exit (param i32)))
    (func (export "_start") (call $exit (i32.sub (i32.const 3) (call $argc)))))"#;

struct Folder(TempDir);

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let guests = [("good", GOOD), ("stray", STRAY), ("endless", ENDLESS), ("linux", LINUX)];
        for (name, module) in guests {
            folder.write(name, module);
        }
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.path().join(name)).ok()
    }

    /// Takes three turns of one instance a thread, after one to warm up.
    fn bench(&self, args: &str) -> Run {
        let mut command = Command::new(env!("CARGO_BIN_EXE_thinwall"));
        command.args("bench --iterations 3 --warmup 1 --turn 0s --compiles 1".split(' '));
        let output = command.args(args.split(' ')).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { code: output.status.code().unwrap(), stdout, stderr }
    }
}

/// The first fields of each record.
fn records(csv: &str, fields: usize) -> Vec<String> {
    let start = |line: &str| line.split(',').take(fields).collect::<Vec<_>>().join(",");
    csv.lines().skip(1).map(start).collect()
}

#[test]
fn each_strategy_and_number_of_threads_is_in_the_table_the_csv_and_the_chart() {
    let folder = Folder::new();
    folder.write("r.csv", &"an earlier result\n".repeat(100));
    let run = folder.bench("--bounds trap,none,trap --threads 1,2 --csv r.csv --svg r.svg good");
    assert_eq!((run.code, &*run.stderr), (0, ""), "no progress bar goes into a pipe");

    let csv = folder.read("r.csv").unwrap();
    let expected = [
        "good,trap,1,true,true,false,3",
        "good,none,1,true,true,false,3",
        "good,trap,2,true,true,false,6",
        "good,none,2,true,true,false,6",
    ];
    assert_eq!(records(&csv, 7), expected);
    assert!(csv.lines().all(|line| line.split(',').count() == 14), "{csv}");
    let mut measures = csv.lines().skip(1).flat_map(|line| line.split(',').skip(7));
    assert!(measures.all(|measure| measure.parse::<f64>().unwrap().is_finite()), "{csv}");

    let table: Vec<_> =
        run.stdout.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(table, ["good", "bounds", "trap", "none", "trap", "none"]);
    let svg = folder.read("r.svg").unwrap();
    for text in [">Throughput<", ">Compile<", ">good on 2 threads<", ">trap<"] {
        assert!(svg.contains(text), "{text}");
    }
}

#[test]
fn an_unavailable_strategy_is_an_error_if_named_and_otherwise_said_to_be_left_out() {
    let folder = Folder::new();
    let (all, named) = (folder.bench("--csv - good"), folder.bench("--bounds all,uffd good"));
    let mut expected = vec!["good,none", "good,clamp", "good,trap", "good,mprotect"];
    if named.code == 0 {
        expected.push("good,uffd");
    } else {
        assert!(named.code == 125 && named.stderr.contains("cannot measure uffd: "));
        assert!(all.stderr.contains("leaving out uffd: "), "{}", all.stderr);
    }
    assert_eq!(all.code, 0, "{}", all.stderr);
    assert_eq!(records(&all.stdout, 2), expected);
}

#[test]
fn a_failure_names_file_and_strategy_and_costs_no_other_result() {
    let folder = Folder::new();
    let run = folder.bench("--bounds trap,clamp,mprotect --csv r.csv --svg r.svg stray good");
    assert_eq!(run.code, 134);
    let message = "thinwall: stray on 1 thread under trap, mprotect: trapped: ";
    assert!(run.stderr.starts_with(message) && run.stderr.contains("0: stray"), "{}", run.stderr);
    assert_eq!(
        records(&folder.read("r.csv").unwrap(), 2),
        ["stray,clamp", "good,trap", "good,clamp", "good,mprotect"]
    );
    assert!(folder.read("r.svg").unwrap().contains(">n/a<"));
}

#[test]
fn a_timeout_stops_a_guest_and_the_csv_records_the_switches() {
    let folder = Folder::new();
    let run = folder.bench("--bounds trap --timeout 20ms --threads 2 endless");
    assert_eq!(run.stderr, "thinwall: endless on 2 threads under trap: timed out\n");
    assert_eq!(run.code, 124);
    let run = folder.bench("--bounds trap --timeout 1h --no-pool --no-huge-pages --csv - good");
    assert_eq!(records(&run.stdout, 6), ["good,trap,1,false,false,true"]);
}

#[test]
fn a_guest_gets_its_arguments_and_has_to_succeed() {
    let folder = Folder::new();
    assert_eq!(folder.bench("--bounds trap --linux linux -- --csv x").code, 0);
    let run = folder.bench("--bounds trap --linux linux");
    assert!(run.code == 2 && run.stderr.contains("exited with status 2"), "{}", run.stderr);
}

#[test]
fn mistakes_are_found_before_anything_runs_or_is_overwritten() {
    let cases = [
        ("--csv missing/r.csv stray", "cannot write missing/r.csv: No such file"),
        ("--csv old --svg . stray", "cannot write .: Is a directory"),
        ("--csv new --svg ./new stray", "the same file"),
        ("--csv - --svg - stray", "the same file"),
        ("--csv ./stray stray", "which is a module"),
        ("--csv binary stray", "which is a module"),
        ("--csv new stray missing", "cannot read missing"),
        ("stray old", "old: it is not WebAssembly"),
        ("stray .", "not a regular file"),
        ("stray linux", "--linux"),
        ("--threads 1,0 stray", "--threads"),
        ("--bounds trap,guard stray", "--bounds"),
    ];
    let folder = Folder::new();
    folder.write("old", "results");
    folder.write("binary", "\0asm\x01\0\0\0");
    for (args, cause) in cases {
        let Run { code, stdout, stderr } = folder.bench(args);
        assert!(code == 125 && stderr.contains(cause), "{args}: {stderr}");
        assert!(stdout.is_empty() && !stderr.contains("trapped"), "{args}: {stderr}");
        assert_eq!((folder.read("old").as_deref(), folder.read("new")), (Some("results"), None));
    }
}

#[test]
fn any_file_name_stays_one_field_and_plain_text() {
    let (folder, name) = (Folder::new(), "a,\"b\"<c>\n\x1b");
    folder.write(name, GOOD);
    let run = folder.bench(&format!("--bounds trap --csv r.csv --svg r.svg {name}"));
    assert!(run.stdout.starts_with("a,\"b\"<c>\\n\\u{1b}\n"), "{}", run.stdout);
    assert!(folder.read("r.csv").unwrap().contains("\n\"a,\"\"b\"\"<c>\n\x1b\",trap,1,"));
    assert!(folder.read("r.svg").unwrap().contains(r#">a,"b"&lt;c&gt;\n\u{1b}<"#));
}

#[test]
fn a_file_name_is_never_a_formula() {
    let folder = Folder::new();
    let cases = [
        ("=1+1", "./=1+1"),
        ("+1", "./+1"),
        ("@A1", "./@A1"),
        ("\t=1", "\"./\t=1\""),
        ("a;=1+1", "\"a;=1+1\""),
        ("a=1\u{202e}", "a=1\u{202e}"),
    ];
    cases.iter().for_each(|(name, _)| folder.write(name, GOOD));
    let names = cases.map(|(name, _)| name).join(" ");
    let run = folder.bench(&format!("--bounds trap --csv r.csv {names}"));
    assert_eq!(records(&folder.read("r.csv").unwrap(), 1), cases.map(|(_, field)| field));
    assert!(run.stdout.contains("\na=1\\u{202e}\n"), "{}", run.stdout);
}
