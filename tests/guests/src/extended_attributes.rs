//! Extended attributes. A file system may have none, so no case relies on an earlier one.

use crate::fixtures::*;
use crate::linux::*;

pub(crate) fn values() {
    let fd = file(c"file", b"");
    must(sys!(symlink(c"file", c"link")));
    let mut value = [0_u8; 16];

    check!(setxattr(c"link", c"user.a", b"one", 3, 0));
    check!(setxattr(c"./file", c"user.a", b"two", 3, XATTR_CREATE));
    check!(setxattr(c"file", c"user.b", b"two", 3, XATTR_REPLACE));
    check!(setxattr(c"file", c"user.empty", NULL, 0, 0));
    check!(setxattr(c"/dev/fd/3", c"user.a", b"own", 3, 0));
    check!(setxattr(c"missing", c"user.a", b"x", 1, 0));
    check!(setxattr(c"file", c"", b"x", 1, 0));
    check!(setxattr(c"file", c"unknown.a", b"x", 1, 0));
    check!(setxattr(c"file", c"user.a", b"x", 1, BAD_FLAG));
    check!(setxattr(c"file", c"user.a", WILD, 1, 0));
    check!(setxattr(c"file", WILD, b"x", 1, 0));
    check!(setxattr(WILD, c"user.a", b"x", 1, 0));
    check!(setxattr(c"file", c"user.a", &value, 1 << 20, 0));
    check!(lsetxattr(c"file", c"user.b", b"second", 6, 0));
    check!(lsetxattr(c"./link", c"user.b", b"x", 1, 0));
    check!(lsetxattr(c"link/", c"user.b", b"x", 1, 0));
    check!(fsetxattr(fd, c"user.c", b"third", 5, 0));
    check!(fsetxattr(CLOSED, c"user.c", b"x", 1, 0));

    check!(getxattr(c"link", c"user.a", &mut value, 16), Text(value));
    check!(getxattr(c"file", c"user.a", NULL, 0));
    check!(getxattr(c"file", c"user.a", &mut value, 2));
    check!(getxattr(c"file", c"user.a", read_only(), 16));
    check!(getxattr(c"file", c"user.none", &mut value, 16));
    check!(getxattr(c"file", NULL, &mut value, 16));
    check!(lgetxattr(c"file", c"user.b", &mut value, 16), Text(value));
    check!(lgetxattr(c"link", c"user.b", &mut value, 16));
    check!(fgetxattr(fd, c"user.c", &mut value, 5), Text(value));
    check!(fgetxattr(fd, c"user.c", WILD, 16));
    check!(fgetxattr(CLOSED, c"user.c", &mut value, 16));

    check!(removexattr(c"link", c"user.a"));
    check!(removexattr(c"link", c"user.a"));
    check!(removexattr(c"missing/file", c"user.a"));
    check!(lremovexattr(c"link", c"user.b"));
    check!(lremovexattr(c"file", c"user.b"));
    check!(fremovexattr(fd, c"user.c"));
    check!(fremovexattr(CLOSED, c"user.c"));
}

pub(crate) fn lists() {
    let fd = file(c"file", b"");
    must(sys!(symlink(c"file", c"link")));
    check!(fsetxattr(fd, c"user.only", b"x", 1, 0));
    let mut list = [0_u8; 256];
    check!(listxattr(c"link", &mut list, 256), Text(list));
    check!(listxattr(c"file", NULL, 0));
    check!(listxattr(c"file", &mut list, 1));
    check!(listxattr(c"missing", &mut list, 256));
    check!(llistxattr(c"link", &mut list, 256));
    check!(llistxattr(WILD, &mut list, 256));
    check!(flistxattr(fd, &mut list, 256), Text(list));
    check!(flistxattr(fd, WILD, 256));
    check!(flistxattr(CLOSED, &mut list, 256));
}
