"""Prints the same in a component as natively. It uses the folder in $WORK, and loopback."""

import hashlib, json, os, pathlib, select, shutil, socket, sys, time, zipfile

text = sys.stdin.buffer.read()
print(len(text), hashlib.sha256(text).hexdigest(), json.dumps(os.environ["GREETING"]))

tree = pathlib.Path(os.environ["WORK"], "tree")
(tree / "inner").mkdir(parents=True)
(tree / "inner/zwölf").write_bytes(text)
with open(tree / "inner/zwölf", "r+b") as file:
    file.seek(-5, os.SEEK_END)
    file.write(b"the new end")
    file.seek(-16, os.SEEK_CUR)
    print(file.read())
(tree / "link").symlink_to("inner/zwölf")
os.utime(tree / "link", (1e9, 1.5e9))
print(os.readlink(tree / "link"), (tree / "link").stat().st_mtime, (tree / "link").stat().st_size)
with zipfile.ZipFile(tree / "all.zip", "w") as archive:
    archive.write(tree / "link", "member")
print(zipfile.ZipFile(tree / "all.zip").read("member") == (tree / "link").read_bytes())
print(sorted(str(path.relative_to(tree)) for path in tree.rglob("*")))
for failing in (tree.mkdir, (tree / "absent").stat, (tree / "link/beneath").stat):
    try:
        failing()
    except OSError as error:
        print(type(error).__name__)
shutil.rmtree(tree)

with socket.create_server(("127.0.0.1", 0)) as listener:
    client = socket.create_connection(("localhost", listener.getsockname()[1]))
    server, address = listener.accept()
    client.sendall(text[:20_000])
    print(address == client.getsockname(), select.select([server], [], [])[0] == [server])
    client.shutdown(socket.SHUT_WR)
    print(server.makefile("rb").read() == text[:20_000])

with socket.socket(type=socket.SOCK_DGRAM) as udp:
    udp.bind(("127.0.0.1", 0))
    udp.sendto(b"a datagram", udp.getsockname())
    print(udp.recvfrom(100) == (b"a datagram", udp.getsockname()))

start = time.monotonic()
time.sleep(0.02)
print(time.monotonic() - start >= 0.02, time.time() > 1.7e9, os.urandom(16) != os.urandom(16))
