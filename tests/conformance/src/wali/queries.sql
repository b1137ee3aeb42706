-- Queries on chinook.db, each under its name. The native SQLite may be of another version, so
-- every order is total, and every sum of reals is rounded.

-- query: every row of the largest tables
SELECT * FROM tracks ORDER BY TrackId;
SELECT * FROM playlist_track ORDER BY PlaylistId, TrackId;
SELECT * FROM invoices ORDER BY InvoiceId;

-- query: joins and groups
SELECT artists.Name, count(DISTINCT AlbumId), count(TrackId), sum(Bytes)
FROM artists LEFT JOIN albums USING (ArtistId) LEFT JOIN tracks USING (AlbumId)
GROUP BY ArtistId ORDER BY 3 DESC, ArtistId;

-- query: subqueries and set operations
SELECT Name FROM tracks AS t
WHERE Milliseconds > 2 * (SELECT avg(Milliseconds) FROM tracks WHERE GenreId = t.GenreId)
EXCEPT SELECT Name FROM tracks JOIN invoice_items USING (TrackId) ORDER BY 1;

-- query: window functions
SELECT InvoiceId, rank() OVER (PARTITION BY BillingCountry ORDER BY Total DESC),
       printf('%.2f', sum(Total) OVER (PARTITION BY CustomerId ORDER BY InvoiceId))
FROM invoices ORDER BY InvoiceId;

-- query: a recursive query
WITH RECURSIVE chain(id, path) AS (
    SELECT EmployeeId, LastName FROM employees WHERE ReportsTo IS NULL
    UNION ALL
    SELECT EmployeeId, path || ' > ' || LastName FROM employees JOIN chain ON ReportsTo = id
)
SELECT path FROM chain ORDER BY path;

-- query: non-ASCII text
SELECT upper(FirstName), length(LastName), hex(LastName), instr(City, 'ã'), quote(Company)
FROM customers WHERE FirstName || LastName || City GLOB '*[^ -~]*' ORDER BY CustomerId;

-- query: dates and arithmetic
SELECT strftime('%Y-%m', InvoiceDate), date(max(InvoiceDate), '+45 days'), unixepoch(min(InvoiceDate)),
       printf('%.2f %.4f', sum(Total), sqrt(max(Total))), sum(InvoiceId) << 40
FROM invoices GROUP BY 1 ORDER BY 1;

-- query: JSON
SELECT json_object('name', Name, 'tags', json_array(GenreId, MediaTypeId, Composer))
FROM tracks WHERE TrackId % 50 = 0 ORDER BY TrackId;

-- query: a sort that spills to temporary files
PRAGMA temp_store = FILE;
PRAGMA cache_size = 10;
SELECT tracks.Name, Email FROM tracks, customers WHERE CustomerId <= 30
ORDER BY Email || tracks.Name, TrackId;

-- query: changes, a rollback and a vacuum
BEGIN;
DELETE FROM invoice_items;
ROLLBACK;
UPDATE tracks SET Composer = 'unknown' WHERE Composer IS NULL;
DELETE FROM playlist_track WHERE TrackId % 3 = 0;
CREATE INDEX by_composer ON tracks (Composer);
VACUUM;
PRAGMA integrity_check;
SELECT count(*) FROM invoice_items;
SELECT count(*) FROM playlist_track;
SELECT Composer, count(*) FROM tracks GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20;

-- query: CSV written to a file and imported again
.headers on
.mode csv
.once albums.csv
SELECT * FROM albums ORDER BY AlbumId;
.import albums.csv imported
SELECT * FROM imported ORDER BY Title, AlbumId;
