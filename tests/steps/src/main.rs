//! Takes the steps that its arguments name, and then those in the lines of its standard input.

use std::fs::{self, File, ReadDir};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::time::{Duration, Instant};
use std::{env, net, process, thread};

#[derive(Default)]
struct State {
    count: u32,
    files: Vec<File>,
    listing: Option<ReadDir>,
    socket: Option<net::UdpSocket>,
    started: Option<Instant>,
    heap: Vec<u8>,
}

impl State {
    fn step(&mut self, step: &str) -> io::Result<()> {
        let (verb, object) = step.split_once(' ').unwrap_or((step, ""));
        let number = object.parse().unwrap_or(0_u32);
        match verb {
            "say" => println!("{object}"),
            "complain" => eprintln!("{object}"),
            "exit" => process::exit(number.cast_signed()),
            "count" => {
                self.count += 1;
                println!("{}", self.count);
            }
            "fill" => self.heap.resize(self.heap.len() + number as usize, 1),
            "sum" => println!("{}", self.heap.iter().map(|&byte| u64::from(byte)).sum::<u64>()),
            "args" => env::args().skip(1).for_each(|arg| println!("{arg}")),
            "vars" => env::vars().for_each(|(name, value)| println!("{name}={value}")),
            "open" => self.files.push(File::open(object)?),
            "create" => self.files.push(File::create(object)?),
            "close" => self.files.clear(),
            "remove" => fs::remove_file(object)?,
            "copy" => drop(fs::copy(object, "/out/copy/copy")?),
            "read" => {
                for file in &self.files {
                    println!("{}", io::read_to_string(file.take(number.into()))?);
                }
            }
            "list" => self.listing = Some(fs::read_dir(object)?),
            "entries" => {
                for entry in self.listing.iter_mut().flatten().take(number as usize) {
                    println!("{}", entry?.file_name().display());
                }
            }
            "bind" => self.socket = Some(net::UdpSocket::bind(object)?),
            "hash" => println!("{:x}", RandomState::new().hash_one(0)),
            "start" => self.started = Some(Instant::now()),
            "elapsed" => println!("{}", self.started.map_or(0, |it| it.elapsed().as_millis())),
            "sleep" => thread::sleep(Duration::from_millis(number.into())),
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        }
        Ok(())
    }
}

fn main() -> io::Result<()> {
    let mut state = State::default();
    let mut steps = env::args().skip(1).map(Ok).chain(io::stdin().lines());
    steps.try_for_each(|step| state.step(&step?))
}
