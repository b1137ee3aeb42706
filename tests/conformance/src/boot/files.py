import errno, hashlib, os, pathlib, shutil, sqlite3, tarfile


def digest(root):
    files = sorted(path for path in pathlib.Path(root).rglob("*") if path.is_file())
    contents = b"".join(bytes(path.relative_to(root)) + path.read_bytes() for path in files)
    return len(files), hashlib.sha256(contents).hexdigest()


def outcome(action, *args):
    try:
        return action(*args)
    except OSError as error:
        return errno.errorcode[error.errno]


def connect():
    database = sqlite3.connect("/tmp/data.db")
    # This build of SQLite traps when it makes a temporary file, on Linux too.
    database.execute("pragma temp_store = memory")
    return database


print(digest("/docs"), os.stat("/docs/cli.md").st_mtime, outcome(os.remove, "/docs/cli.md"))
with open("/draft/cli.md", "r+") as page:
    page.seek(5000)
    page.write("changed")
os.rename("/draft/wasi.md", "/draft/charts/moved.md")
with tarfile.open("/tmp/draft.tar.gz", "w:gz") as archive:
    archive.add("/draft", "copy")
with tarfile.open("/tmp/draft.tar.gz") as archive:
    archive.extractall("/tmp", filter="data")
print(digest("/draft"), digest("/tmp/copy"))
shutil.rmtree("/tmp/copy")
print(outcome(pathlib.Path("/tmp/large").write_bytes, bytes(65 << 20)), outcome(os.remove, "/tmp/large"))

with connect() as database:
    database.execute("create table lines (page, number, text)")
    for path in sorted(pathlib.Path("/docs").glob("*.md")) * 10:
        lines = enumerate(path.read_text().splitlines())
        database.executemany("insert into lines values (?, ?, ?)", ((path.name, *it) for it in lines))
    database.execute("create index by_text on lines (text)")
database.execute("delete from lines where number % 2")
database.rollback()
database.close()
database = connect()
print(database.execute("pragma integrity_check").fetchall())
print(database.execute("select page, count(*), avg(length(text)) from lines group by page").fetchall())
print(digest("/tmp/.")[0], hashlib.sha256(pathlib.Path("/tmp/data.db").read_bytes()).hexdigest())
