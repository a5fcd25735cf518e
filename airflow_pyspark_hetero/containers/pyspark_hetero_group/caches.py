"""Releases what ended jobs have cached, apart from what a global temporary view reads."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from .protocol import TASK_KEY


def release_caches(spark: Any, running: Collection[str]) -> None:
    _release_frames(spark, running)
    if (
        not spark._jsc.sc().persistentRdds().isEmpty()
    ):  # a weak map, where getPersistentRDDs() would hold them
        # Spark drops an RDD that nothing refers to, but only once the JVM has noticed.
        spark._jvm.System.gc()


def _release_frames(spark: Any, running: Collection[str]) -> None:
    session = spark._jsparkSession
    manager = session.sharedState().cacheManager()
    if manager.isEmpty():
        return
    # Spark has no call that lists them. Scala 2.11 puts the class's name before the field's.
    [field] = [it for it in manager.getClass().getDeclaredFields() if it.getName().endswith("cachedData")]
    field.setAccessible(True)
    shared = list(_read_by_global_views(session))
    for entry in list(_each(field.get(manager))):
        relation = entry.cachedRepresentation()
        builder = relation.cacheBuilder()
        if _owner(builder.cachedPlan()) not in running and not any(map(builder.equals, shared)):
            manager.uncacheQuery(session, entry.plan(), False, False)


def _owner(plan: Any) -> str:
    session = plan.session() if "session" in dir(plan) else plan.sqlContext().sparkSession()
    return str(session.conf().get(TASK_KEY, ""))


def _read_by_global_views(session: Any) -> Iterator[Any]:
    database = session.conf().get("spark.sql.globalTempDatabase")
    for name in _each(session.sessionState().catalog().listTables(database)):
        try:
            plan = session.table(name.quotedString()).queryExecution().withCachedData()
        except Exception:  # a view of something that is gone
            continue
        leaves = _each(plan.collectLeaves())
        yield from (each.cacheBuilder() for each in leaves if each.nodeName() == "InMemoryRelation")


def _each(collection: Any) -> Iterator[Any]:
    """Of Scala's or Java's."""
    iterator = collection.iterator()
    while iterator.hasNext():
        yield iterator.next()
