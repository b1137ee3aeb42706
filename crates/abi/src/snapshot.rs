//! What the host and a WASI module agree on for snapshots.
//!
//! The module writes and reads its own state, which the host only stores. It has these exports, none
//! of which a guest can import, and two more imports from `layer`:
//!
//! | Import | Does |
//! |---|---|
//! | `pause()` | Unwinds the guest, because it is about to read its standard input |
//! | `path_of(fd, buffer, capacity) -> i64` | Copies a file's path within its mount. Returns the mount's number in the high half and the length in the low, or -1. |

/// Export: `()`. From now on, the module calls `pause` in place of reading standard input or waiting
/// for it. It has then changed nothing, so the guest can make the same call again.
pub const PAUSE: &str = "snapshot_pause";

/// Export: `() -> i64`. Returns an address in the high half and a length in the low. The first of those
/// bytes is [`SAVED`], [`SAVED_WITH_RANDOM`] or [`REFUSED`].
pub const SAVE: &str = "snapshot_save";

/// The state follows.
pub const SAVED: u8 = 0;
/// The state follows, and the guest has drawn random bytes.
pub const SAVED_WITH_RANDOM: u8 = 1;
/// The reason follows, as text. The guest can go on.
pub const REFUSED: u8 = 2;

/// Export: `(len) -> address`, where the host is to put the state for [`RESTORE`].
pub const MAKE_ROOM: &str = "snapshot_make_room";

/// Export: `()`, for a new instance. It opens files again, and traps with the reason if it cannot.
pub const RESTORE: &str = "snapshot_restore";
