-- Fills a small shop's database, queries it and changes it.

CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, region INTEGER);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, day INTEGER, cents INTEGER, note TEXT);

WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 200)
INSERT INTO customers SELECT n, printf('customer %05d', n * 7919 % 10007), n % 12 FROM numbers;

WITH RECURSIVE numbers (n, random) AS (
  SELECT 1, 48271 UNION ALL SELECT n + 1, random * 48271 % 2147483647 FROM numbers WHERE n < 1500
)
INSERT INTO orders
SELECT n, random % 200 + 1, random % 365, random % 9973, printf('parcel %x', random) FROM numbers;

CREATE INDEX orders_by_customer ON orders (customer, day);

SELECT region, count(*), sum(cents), max(note)
FROM customers JOIN orders ON customer = customers.id GROUP BY region ORDER BY region;

SELECT name, (SELECT sum(cents) FROM orders WHERE customer = customers.id AND day > 180) AS spent
FROM customers ORDER BY spent DESC, name LIMIT 20;

SELECT count(*), count(DISTINCT day) FROM orders WHERE note LIKE '%a%7%';

SELECT max(running) FROM (
  SELECT sum(cents) OVER (PARTITION BY customer ORDER BY day, id) AS running
  FROM orders WHERE customer <= 60
);

BEGIN;
UPDATE orders SET cents = cents * 9 / 10, day = day + 1 WHERE id % 4 = 0;
DELETE FROM orders WHERE customer IN (SELECT id FROM customers WHERE region = 3);
COMMIT;

SELECT count(*), sum(cents), sum(day) FROM orders;
