//! Holds a guest to the limits of its scratch mounts.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat, ftruncate, tell};
use thinwall_kernel::abi::consts::*;
use thinwall_kernel::{Call, Descriptor, Errno, Layer, Next, Setup, Syscall, SyscallSet, Value};

use super::Space;
use super::ledger::{Grant, Resource};
use crate::error::errno;

/// `FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE`. Other modes can take space that no length shows.
const PUNCH_HOLE: i64 = 3;

/// Files are told by where they are on the host, so it does not matter how a guest got to one.
pub(crate) struct Quota(pub(crate) Vec<Arc<Space>>);

/// Kept with a descriptor: which space its file is in, if any.
struct Within(Option<usize>);

fn int(call: &Call<'_>, name: &str) -> i32 {
    call.int(name).and_then(|value| value.try_into().ok()).unwrap_or(-1)
}

impl Space {
    fn recount_for(&self, call: &Call<'_>) -> Option<u64> {
        self.recount(&|totals| {
            call.for_each_descriptor(|file| {
                // One whose path is too long to tell may be here too.
                let is_here = || file.path().map_or(true, |path| path.starts_with(&self.path));
                if let Some(stat) = fstat(file).ok().filter(|stat| stat.st_nlink == 0 && is_here())
                {
                    totals.add(&stat);
                }
            });
        })
    }

    fn grant(
        &self,
        call: &Call<'_>,
        resource: Resource,
        least: u64,
        most: u64,
    ) -> Result<Grant<'_>, Errno> {
        self.ledger
            .grant(resource, least..=most, || _ = self.recount_for(call))
            .ok_or(Errno::ENOSPC)
    }

    /// Passes on a call that makes the name at `path`, unless that exists.
    fn create(&self, path: &Path, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        match self.grant(call, Resource::Entries, 1, 1) {
            // A link and then an unlink are a move.
            Ok(grant) if call.syscall() == Syscall::linkat => {
                self.ledger.moving(|| next.run(call)).inspect_err(|_| grant.spent(0))
            }
            Ok(grant) => next.run(call).inspect_err(|_| grant.spent(0)),
            Err(full) if path.symlink_metadata().is_err() => Err(full),
            Err(_) if call.syscall() != Syscall::openat || int(call, "flags") & O_EXCL != 0 => {
                Err(Errno::EEXIST)
            }
            Err(_) => {
                call.set_int("flags", (int(call, "flags") & !O_CREAT).into())?;
                call.set_int("mode", 0).and_then(|()| next.run(call))
            }
        }
    }

    /// Passes on a call that may lengthen `file`.
    fn extend(
        &self,
        file: &Descriptor<'_>,
        call: &mut Call<'_>,
        next: Next<'_>,
    ) -> Result<i64, Errno> {
        let (stat, flags) = (fstat(file).map_err(errno)?, fcntl_getfl(file).map_err(errno)?);
        if !FileType::from_raw_mode(stat.st_mode).is_file()
            || flags & OFlags::ACCMODE == OFlags::RDONLY
        {
            return next.run(call);
        }
        // If the scratch may be too full and cannot be counted, a write is refused, never undone.
        if call.transfer_len().is_some()
            && self.ledger.is_overdrawn(Resource::Bytes)
            && self.recount_for(call).is_none()
        {
            return Err(Errno::ENOSPC);
        }
        let size = stat.st_size.unsigned_abs();
        let unsigned = |name| call.int(name).and_then(|value| u64::try_from(value).ok());
        let grant = match (call.syscall(), call.transfer_len()) {
            (Syscall::fallocate, _) if call.int("mode") == Some(PUNCH_HOLE) => {
                return next.run(call);
            }
            (Syscall::fallocate, _) if call.int("mode") != Some(0) => {
                return Err(Errno::EOPNOTSUPP);
            }
            (Syscall::fallocate | Syscall::ftruncate, _) => {
                let end = unsigned("length")
                    .or_else(|| unsigned("offset")?.checked_add(unsigned("len")?));
                let more = end.unwrap_or(0).saturating_sub(size);
                self.grant(call, Resource::Bytes, more, more)?
            }
            (_, None | Some(0)) => return next.run(call),
            (_, Some(len)) => {
                let appends = flags.contains(OFlags::APPEND)
                    || call.syscall() == Syscall::pwritev2 && int(call, "flags") & RWF_APPEND != 0;
                let given = match call.arg("off_out").map(|arg| arg.value()) {
                    Some(Value::Bytes(offset)) => offset.try_into().ok().map(u64::from_le_bytes),
                    _ => unsigned("offset"),
                };
                let start = if appends {
                    size
                } else {
                    given.map_or_else(|| tell(file), Ok).map_err(errno)?
                };
                // As on a full disk, what fits is written.
                let growth = |len: u64| start.saturating_add(len).saturating_sub(size);
                let grant = self.grant(call, Resource::Bytes, growth(1), growth(len))?;
                call.shorten(len - (growth(len) - grant.amount));
                grant
            }
        };
        let (outcome, allowed) = (next.run(call), size + grant.amount);
        let now = fstat(file).map_or(allowed, |stat| stat.st_size.unsigned_abs());
        grant.spent(now.saturating_sub(size));
        // Another thread can have moved the offset, or made the file append, since we looked. But
        // the growth may also be another writer's, so it is cut off only if it is surely too much.
        let limit = self.ledger.limits[Resource::Bytes as usize];
        if now > allowed
            && self.ledger.is_overdrawn(Resource::Bytes)
            && self.recount_for(call).unwrap_or(now) > limit
        {
            return ftruncate(file, allowed).map_err(errno).and(Err(Errno::ENOSPC));
        }
        outcome
    }
}

impl Quota {
    fn index_of(&self, path: &Path) -> Option<usize> {
        self.0.iter().position(|space| path.starts_with(&space.path))
    }

    fn locate(&self, call: &mut Call<'_>, name: &str) -> Result<(Option<usize>, PathBuf), Errno> {
        call.locate(name).map(|path| (self.index_of(&path), path))
    }

    fn space_of(&self, file: &Descriptor<'_>) -> Result<Option<&Space>, Errno> {
        let index = match file.attached::<Within>() {
            Some(within) => within.0,
            None => {
                // No file enters or leaves a space, so this stays true.
                let index = self.index_of(&file.path()?);
                file.attach(Arc::new(Within(index)));
                index
            }
        };
        Ok(index.map(|index| &*self.0[index]))
    }

    fn on_descriptor(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let name = ["fd", "out_fd", "fd_out"].into_iter().find(|name| call.arg(name).is_some());
        let file = call.descriptor(int(call, name.unwrap_or("fd")))?;
        match self.space_of(&file)? {
            None => next.run(call),
            Some(_) if call.syscall() == Syscall::fsetxattr => Err(Errno::EOPNOTSUPP),
            Some(space) => space.extend(&file, call, next),
        }
    }

    fn on_two_paths(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let ((from, _), (to, path)) =
            (self.locate(call, "oldpath")?, self.locate(call, "newpath")?);
        match to.map(|index| &self.0[index]) {
            _ if from != to => Err(Errno::EXDEV),
            None => next.run(call),
            Some(space) if call.syscall() == Syscall::linkat => space.create(&path, call, next),
            Some(_) if int(call, "flags") & RENAME_WHITEOUT != 0 => Err(Errno::EINVAL),
            Some(space) => space.ledger.moving(|| next.run(call)),
        }
    }

    fn on_path(&self, call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        let name = if call.syscall() == Syscall::symlinkat { "linkpath" } else { "path" };
        let (Some(index), path) = self.locate(call, name)? else { return next.run(call) };
        let space = &self.0[index];
        match call.syscall() {
            // Attributes, and files without a name, would take space that no count finds.
            Syscall::setxattr | Syscall::lsetxattr => Err(Errno::EOPNOTSUPP),
            Syscall::openat if int(call, "flags") & O_TMPFILE == O_TMPFILE => {
                Err(Errno::EOPNOTSUPP)
            }
            Syscall::truncate => {
                let length = call.int("length").and_then(|it| u64::try_from(it).ok()).unwrap_or(0);
                let more = length.saturating_sub(path.symlink_metadata().map_or(0, |it| it.len()));
                let _grant = space.grant(call, Resource::Bytes, more, more)?;
                next.run(call)
            }
            _ => space.create(&path, call, next),
        }
    }
}

impl Layer for Quota {
    type State = ();

    fn syscalls(&self) -> SyscallSet {
        use Syscall::*;

        let writes =
            [write, pwrite64, writev, pwritev, pwritev2, sendfile, splice, copy_file_range];
        let names = [openat, mkdirat, mknodat, symlinkat, linkat, renameat2];
        let others = [ftruncate, truncate, fallocate, setxattr, lsetxattr, fsetxattr];
        writes.into_iter().chain(names).chain(others).collect()
    }

    fn start(&self, (): &mut (), _: &mut Setup<'_>) -> io::Result<()> {
        for space in &self.0 {
            if space.ledger.is_closed() {
                return Err(io::Error::new(
                    io::ErrorKind::NotFound,
                    "a scratch that is mounted has been dropped",
                ));
            }
            space.refresh();
        }
        Ok(())
    }

    fn call(&self, (): &(), call: &mut Call<'_>, next: Next<'_>) -> Result<i64, Errno> {
        use Syscall::*;

        match call.syscall() {
            openat if int(call, "flags") & (O_CREAT | O_TMPFILE & !O_DIRECTORY) == 0 => {
                next.run(call)
            }
            openat | mkdirat | mknodat | symlinkat | truncate | setxattr | lsetxattr => {
                self.on_path(call, next)
            }
            linkat | renameat2 => self.on_two_paths(call, next),
            _ => self.on_descriptor(call, next),
        }
    }
}
