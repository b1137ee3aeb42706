//! Calls on files that the bytes of standard input choose, for the fuzzer.

use std::io::{self, Read};
use std::vec;

use wasip2::filesystem::preopens;
use wasip2::filesystem::types::{DescriptorFlags, NewTimestamp, OpenFlags, PathFlags};
use wasip2::io::poll::poll;

/// It gives zeroes after its end.
struct Script(vec::IntoIter<u8>);

impl Script {
    fn byte(&mut self) -> u8 {
        self.0.next().unwrap_or(0)
    }

    fn index(&mut self, len: usize) -> usize {
        usize::from(self.byte()) % len
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.index(items.len())]
    }

    /// A length or an offset, near an edge.
    fn number(&mut self) -> u64 {
        let edge: u64 = *self.pick(&[0, 4, 4096, 32 << 10, 1 << 20, 1 << 32, 1 << 63]);
        edge.wrapping_add(u64::from(self.byte() % 8)).wrapping_sub(4)
    }

    fn path(&mut self) -> String {
        let names =
            (0..self.byte() % 4).map(|_| *self.pick(&["a", "b", "c", "d", ".", "..", "canary"]));
        Vec::from_iter(names).join("/") + if self.byte() < 32 { "/" } else { "" }
    }

    fn follow(&mut self) -> PathFlags {
        PathFlags::from_bits_truncate(self.byte())
    }

    /// Drops one of `items`, unless it is the last.
    fn drop_one<T>(&mut self, items: &mut Vec<T>) {
        if items.len() > 1 {
            items.swap_remove(self.index(items.len()));
        }
    }
}

pub(crate) fn play() {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).unwrap();
    let script = &mut Script(bytes.into_iter());
    // Not `/dev`, which comes last.
    let mut files = Vec::from_iter(preopens::get_directories().into_iter().map(|it| it.0));
    files.pop();
    let mut listings = vec![files[0].read_directory().unwrap()];
    let mut inputs = vec![wasip2::cli::stdin::get_stdin()];
    let mut outputs = vec![wasip2::cli::stdout::get_stdout()];
    while script.0.len() > 0 {
        let (file, other) = (script.pick(&files), script.pick(&files));
        let (input, output) = (script.pick(&inputs), script.pick(&outputs));
        match script.byte() % 28 {
            0..4 => {
                let how = OpenFlags::from_bits_truncate(script.byte() & script.byte());
                let flags = DescriptorFlags::from_bits_truncate(script.byte() % 4);
                files.extend(file.open_at(script.follow(), &script.path(), how, flags));
            }
            4 => inputs.extend(file.read_via_stream(script.number())),
            5 => outputs.extend(file.write_via_stream(script.number())),
            6 => outputs.extend(file.append_via_stream()),
            7 => listings.extend(file.read_directory()),
            8 => _ = script.pick(&listings).read_directory_entry(),
            9 => _ = file.read(script.number(), script.number()),
            10 => _ = file.write(b"text", script.number()),
            11 => _ = file.set_size(script.number()),
            12 => _ = file.stat_at(script.follow(), &script.path()),
            13 => {
                _ = file.set_times_at(
                    script.follow(),
                    &script.path(),
                    NewTimestamp::Now,
                    NewTimestamp::Now,
                )
            }
            14 => _ = file.create_directory_at(&script.path()),
            15 => _ = file.remove_directory_at(&script.path()),
            16 => _ = file.unlink_file_at(&script.path()),
            17 => _ = file.rename_at(&script.path(), other, &script.path()),
            18 => _ = file.link_at(script.follow(), &script.path(), other, &script.path()),
            19 => _ = file.symlink_at(&script.path(), &script.path()),
            20 => _ = file.readlink_at(&script.path()),
            21 => _ = input.read(script.number()),
            22 => {
                _ = output
                    .check_write()
                    .and_then(|permit| output.write_zeroes(permit.min(script.number())))
            }
            23 => _ = output.splice(input, script.number()),
            24 => _ = poll(&[&input.subscribe(), &output.subscribe()]),
            25 => script.drop_one(&mut files),
            26 => script.drop_one(&mut inputs),
            _ => script.drop_one(&mut outputs),
        }
    }
}
