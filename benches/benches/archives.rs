//! Loading an archive at two sizes, beside only reading its members with the same library.
//!
//! Each turn is this program again, so that it has a peak of memory of its own.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use std::{array, env};

use thinwall::Tar;
use thinwall_benches::{Table, median, report};
use zip::write::SimpleFileOptions;

const TURN: &str = "--turn";
const ROUNDS: usize = 7;
const CONTENTS: [u8; 100] = [b'x'; 100];

fn write(path: &Path, format: &str, entries: u32) -> io::Result<()> {
    let file = BufWriter::new(File::create(path)?);
    let names = (0..entries).map(|n| format!("lib/package-{}/module-{}.py", n / 100, n % 100));
    if format == "zip" {
        let mut archive = zip::ZipWriter::new(file);
        for name in names {
            archive.start_file(name, SimpleFileOptions::default())?;
            archive.write_all(&CONTENTS)?;
        }
        return archive.finish()?.flush();
    }
    let (mut archive, mut header) = (tar::Builder::new(file), tar::Header::new_gnu());
    header.set_size(CONTENTS.len() as u64);
    header.set_mode(0o644);
    for name in names {
        archive.append_data(&mut header, name, &CONTENTS[..])?;
    }
    archive.into_inner()?.flush()
}

fn read_members(path: &str) -> io::Result<()> {
    let file = BufReader::new(File::open(path)?);
    if path.ends_with("zip") {
        let mut archive = zip::ZipArchive::new(file)?;
        (0..archive.len()).try_for_each(|index| {
            io::copy(&mut archive.by_index(index)?, &mut io::sink()).map(drop)
        })
    } else {
        let mut archive = tar::Archive::new(file);
        archive.entries()?.try_for_each(|entry| io::copy(&mut entry?, &mut io::sink()).map(drop))
    }
}

fn peak_bytes() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    peak.unwrap().trim().parse::<f64>().unwrap() * 1024.0
}

/// The seconds that a turn takes, and the bytes that it adds to the peak.
fn turn(who: &str, path: &Path) -> [f64; 2] {
    let output = Command::new(env::current_exe().unwrap()).args([TURN, who]).arg(path).output();
    serde_json::from_slice(&output.unwrap().stdout).unwrap()
}

fn main() {
    if let [_, flag, who, path] = &Vec::from_iter(env::args())[..]
        && flag == TURN
    {
        let (before, start) = (peak_bytes(), Instant::now());
        let _loaded = match &**who {
            "thinwall" => Some(Tar::open(path).unwrap()),
            _ => read_members(path).map(|()| None).unwrap(),
        };
        return println!("{:?}", [start.elapsed().as_secs_f64(), peak_bytes() - before]);
    }
    let header =
        ["Format", "Entries", "Reading, ms", "Loading, ms", "Ratio", "µs each", "Bytes each"];
    let (mut table, folder) = (Table::new("archives", header), tempfile::tempdir().unwrap());
    for format in ["tar", "zip"] {
        for entries in [30_000, 300_000] {
            let path = folder.path().join(format);
            write(&path, format, entries).unwrap();
            let rounds = [(); ROUNDS].map(|()| [turn("peer", &path), turn("thinwall", &path)]);
            let [peer, _, own, bytes] =
                array::from_fn(|at| median(rounds.map(|it| it.as_flattened()[at]).into()));
            let count = f64::from(entries);
            table.push([
                format.into(),
                entries.to_string(),
                format!("{:.0}", peer * 1e3),
                format!("{:.0}", own * 1e3),
                format!("{:.2}", own / peer),
                format!("{:.2}", own * 1e6 / count),
                format!("{:.0}", bytes / count),
            ]);
        }
    }
    report(&[table], true, env!("CARGO_TARGET_TMPDIR"));
}
