-- title: uses of a union that each want some of its branches
WITH u AS (SELECT 'cost' AS kind, 1 AS k, id, SUM(cost) AS n FROM visits GROUP BY id UNION ALL SELECT 'age', 2.0, id, age FROM people
    UNION ALL SELECT 'n', 3, id, COUNT(*) FROM visits GROUP BY id UNION ALL SELECT NULL, week, id, week FROM visits)
SELECT a.id, a.n, b.n AS m, b.kind, (SELECT COUNT(*) FROM u) AS everything
FROM u a LEFT JOIN u b ON a.id = b.id AND b.k IN (1, 3) AND a.kind = 'n' WHERE a.kind IN ('age', 'n')
-- title: a condition that no branch meets
SELECT COUNT(*) FROM (SELECT 'a' AS kind, id FROM people UNION ALL SELECT 'bb', id FROM visits) WHERE kind = 'b'
-- title: a branch that is not wanted still counts for a window
SELECT * FROM (SELECT *, COUNT(*) OVER () AS n FROM (SELECT 1 AS k, id FROM people UNION ALL SELECT 2, id FROM visits)) WHERE k = 1
-- title: the latest two visits of each person
SELECT p.id, v.* FROM people p, LATERAL (SELECT week, cost FROM visits WHERE id = p.id ORDER BY week DESC, cost LIMIT 2) v
-- title: two visits for each of several rows with one key
SELECT a.cost, b.* FROM visits a, LATERAL (SELECT week, cost AS other FROM visits WHERE id = a.id ORDER BY week, cost LIMIT 2 OFFSET 1) b
-- title: the second visit, or none
SELECT p.id, v.* FROM people p LEFT JOIN LATERAL (SELECT cost, 1 AS one, p.age FROM visits WHERE id = p.id ORDER BY week, cost LIMIT 1 OFFSET 1) v ON true
-- title: the visit before each
SELECT a.*, b.cost AS earlier FROM visits a LEFT JOIN LATERAL (FROM visits WHERE id = a.id AND week < a.week ORDER BY week DESC LIMIT 1) b ON true
-- title: ON is tested after LIMIT
SELECT p.id, cost FROM people p LEFT JOIN (SELECT cost FROM visits WHERE id = p.id ORDER BY cost LIMIT 2) v ON cost * 10 > age
-- title: a lateral aggregate has a row for everyone
SELECT id, n, total FROM people p CROSS JOIN LATERAL (SELECT COUNT(*), SUM(cost) FROM visits v WHERE v.id = p.id) t(n, total)
-- title: a lateral aggregate that ON or HAVING drops
SELECT id, n, m FROM people p LEFT JOIN LATERAL (SELECT COUNT(*) n FROM visits v WHERE v.id = p.id) a ON n < 3, (SELECT COUNT(*) m FROM visits v WHERE v.id < p.id HAVING m <> 3)
-- title: lateral expressions build on each other
FROM people, (SELECT age + 1 AS a), LATERAL (SELECT a * id AS b) x WHERE b > 40
-- title: lateral values
SELECT p.id, k, x FROM people p, LATERAL (VALUES ('id', id), ('age', age), ('none', NULL)) v(k, x)
-- title: a lateral query reads past a comma
SELECT p.id, a.cost, z FROM people p, visits a LEFT JOIN LATERAL (SELECT p.age + a.week AS z WHERE p.id = a.id) b ON true
-- title: a lateral join inside a correlated subquery
SELECT id, (SELECT SUM(z) FROM visits v, (SELECT v.week * p.age AS z UNION ALL SELECT v.id) WHERE v.id = p.id) s FROM people p
-- title: a PIVOT's FIRST and LAST follow its subquery's order
PIVOT (SELECT week, cost FROM visits WHERE cost IS NOT NULL ORDER BY cost DESC) ON week IN (1, 2) USING FIRST(cost) AS a, LAST(cost) AS z
-- title: PIVOT with neither ON nor GROUP BY
PIVOT visits USING SUM(cost)
-- title: an earlier table hides an outer one
SELECT (SELECT MAX(z) FROM visits, (SELECT id AS z)) m FROM people
-- title: PIVOT groups by the columns that it does not use
PIVOT visits ON week IN (1, 2 AS second, 7) USING SUM(cost)
-- title: PIVOT counts by default, and NULL is a value
PIVOT visits ON id IN (1, NULL, -3) GROUP BY week ORDER BY week DESC LIMIT 2
-- title: PIVOT on two columns with two aggregates
WITH j AS (FROM people JOIN visits USING (id)) PIVOT j ON name IN ('al', bé), week IN (1, 2) USING COALESCE(MAX(cost), 0) AS top, COUNT(DISTINCT age) FILTER (WHERE cost > 3) n GROUP BY id
-- title: PIVOT on an ENUM
FROM (PIVOT (SELECT id, IF(week = 1, 'z', 'b')::ENUM('z', 'b') e, cost FROM visits) ON e USING MIN(cost), COUNT(*)) x WHERE id < 4
-- title: PIVOT with no ON
PIVOT visits USING SUM(cost) GROUP BY id
-- title: PIVOT after a table, on a row of values
SELECT p.*, age FROM visits PIVOT (SUM(cost) FOR (week, id > 1) IN ((1, true), (2, false) AS b) GROUP BY id) p(who) JOIN people ON who = id
-- title: PIVOT after ON takes the whole join
FROM people JOIN visits USING (id) PIVOT (AVG(cost) FOR week IN (1, 2) name IN ('al'))
-- title: and so it does after CROSS JOIN
FROM (VALUES (1), (1)) a(x) CROSS JOIN visits PIVOT (SUM(cost) FOR week IN (1, 2))
-- title: UNPIVOT drops NULLs
UNPIVOT visits ON id, cost * 2 AS twice INTO NAME what VALUE amount
-- title: UNPIVOT of all columns but one
UNPIVOT visits ON COLUMNS(* EXCLUDE week)
-- title: UNPIVOT with NULLs
SELECT k, COUNT(*) n, SUM(x) s FROM visits UNPIVOT INCLUDE NULLS (x FOR k IN (id AS 'who', cost)) GROUP BY k
-- title: UNPIVOT of pairs
FROM (SELECT *, week + 1 AS later FROM visits) v UNPIVOT ((a, b) FOR k IN ((id, cost), (week, later) AS weeks)) u
-- title: UNPIVOT keeps the order of its rows
UNPIVOT (SELECT id, age FROM people ORDER BY id DESC) ON age, id LIMIT 3
-- title: there and back
FROM visits PIVOT (SUM(cost) FOR week IN (1 AS a, 2 AS b)) UNPIVOT (cost FOR week IN (a, b))
-- title: contacts within three steps
WITH RECURSIVE r(who, depth) AS (SELECT 4, 0 UNION SELECT week, depth + 1 FROM r JOIN visits ON id = who WHERE depth < 3) SELECT who, MIN(depth) d, COUNT(*) n FROM r GROUP BY who
-- title: every path, counting down
WITH RECURSIVE r AS (SELECT id, 2 AS fuel FROM people WHERE id < 3 UNION ALL SELECT v.week, r.fuel - 1 FROM visits v JOIN r ON v.id = r.id AND r.fuel > 0) FROM r
-- title: contacts in both directions, in a cycle
WITH RECURSIVE r(who) AS (SELECT 4 UNION SELECT /*+ MAX_DEPTH(3) */ IF(id = who, week, id) FROM r JOIN visits ON id = who OR week = who) FROM r
-- title: counters that start apart meet
WITH RECURSIVE r(n) AS (VALUES (1), (2), (2) UNION SELECT n + 1 FROM r WHERE n + 1 <= 4) FROM r
-- title: a path as text, with a hint that just holds
WITH RECURSIVE r(id, path) AS (SELECT 5, 'p' UNION ALL SELECT /*+ MAX_DEPTH(2) */ p.id, path || COALESCE(p.name, '-') FROM r JOIN people p ON p.id = r.id - 2) FROM r
-- title: a step that would give rows from none
WITH RECURSIVE r(n) AS (SELECT age FROM people WHERE id = 9 UNION ALL SELECT /*+ MAX_DEPTH(3) */ age FROM people WHERE NOT EXISTS (FROM r)) FROM r
-- title: a step that aggregates, and reads its table in a subquery
WITH RECURSIVE r(x, n) AS (SELECT 1, 0 UNION ALL SELECT MAX(week), n + 1 FROM r, visits WHERE id IN (SELECT x FROM r) GROUP BY n HAVING n < 2) FROM r
-- title: a recursion for each outer row
SELECT id, (WITH RECURSIVE r(x, n) AS (SELECT p.id, 0 UNION ALL SELECT x * 2, n + 1 FROM r WHERE n < 2) SELECT SUM(x) FROM r) s FROM people p
-- title: RECURSIVE with no recursion
WITH RECURSIVE a AS (SELECT 1 AS a UNION ALL SELECT 2 AS a), people(n) AS (SELECT id FROM people UNION SELECT /*+ MAX_DEPTH(2) */ n // 2 FROM people) FROM a, people
