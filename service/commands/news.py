"""A simulated news site, for trying impression logs without data of one's own."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SECTIONS = {
    "business": ("banks", "housing", "jobs", "trade"),
    "culture": ("books", "film", "music", "theatre"),
    "living": ("food", "gardens", "health", "travel"),
    "politics": ("councils", "elections", "schools", "taxes"),
    "science": ("climate", "energy", "robots", "space"),
    "sport": ("cycling", "football", "sailing", "tennis"),
}
SECTION_NAMES, _TOPICS = list(_SECTIONS), [topic for topics in _SECTIONS.values() for topic in topics]
_OPENINGS = ("What is next for", "Five questions on", "A hard week for", "The new face of", "Good news for")
_AGES, _DEVICES = ("18-29", "30-44", "45-64", "65+"), ("phone", "desktop")
_START, _HOUR, _DAY = 1_735_689_600, 3_600, 86_400  # 2025-01-01
_TRAFFIC = np.repeat([1, 1, 6, 5, 6, 5, 7, 4], 3) / 105  # by the hour of the day
_ARTICLES_A_DAY, _ON_OFFER, _TRAITS = 100, 150, 4


class Articles(NamedTuple):
    published: np.ndarray  # ascending
    topics: np.ndarray  # [articles, 2]: the first is of the article's own section
    words: np.ndarray
    quality: np.ndarray  # hidden, like all that follows
    billing: np.ndarray  # the editors' guess at the quality
    lifetime: np.ndarray
    traits: np.ndarray  # [articles, traits]: tone and angle, which no attribute tells


def write_news(folder: Path, readers: int = 2_300, days: int = 7, seed: int = 0) -> tuple[Path, Path, Path]:
    """Write the impression log, the articles and the readers, and return their paths.

    A reader is shown about 25 items a day. The log is in time order, and a slate has one click.
    """
    random = np.random.default_rng(seed)
    articles, people, slates = publish(random, days), [], []
    by_age = random.normal(0, 0.4, (len(_AGES), len(SECTION_NAMES)))
    for reader in range(readers):
        age, activity = random.integers(len(_AGES)), random.lognormal(-0.5, 1)
        likes = by_age[age] + random.normal(0, 0.5, len(SECTION_NAMES))
        follows = SECTION_NAMES[np.argmax(likes + random.normal(0, 0.5, len(SECTION_NAMES)))]
        people.append((f"reader-{reader}", _AGES[age], follows, int(random.random() < activity / 3)))
        visits = moments_of(random, random.poisson(0.8 * days * activity), days)
        own = _browse(random, articles, visits, likes, on_phone=random.beta(5 - age, 2))
        slates += [(now, reader, *rest) for now, *rest in own if now < _START + days * _DAY]
    slates.sort(key=lambda slate: slate[:2])
    shown = (
        (f"slate-{number}", f"reader-{reader}", f"article-{item}", now, place, device, int(place == click))
        for number, (now, reader, device, items, click) in enumerate(slates)
        for place, item in enumerate(items.tolist())
    )
    listed = (
        (f"article-{n}", f"{random.choice(_OPENINGS)} {a} and {b}", SECTION_NAMES[section], f"{a}|{b}", words)
        for n, ((a, b), section, words) in enumerate(
            zip(np.take(_TOPICS, articles.topics), articles.topics[:, 0] // 4, articles.words, strict=True)
        )
    )
    columns = "impression_id,user_id,item_id,timestamp,position,device,clicked"
    return (
        write_csv(folder / "impressions.csv", columns, shown),
        write_csv(folder / "articles.csv", "item_id,title,section,topics,words", listed),
        write_csv(folder / "readers.csv", "user_id,age,follows,subscriber", people),
    )


def as_item(articles: Articles, number: int, id: str) -> dict[str, Any]:
    """An article, as `POST /v1/items` takes it."""
    topics = articles.topics[number]
    attributes = {"section": SECTION_NAMES[topics[0] // 4], "topics": [_TOPICS[topic] for topic in topics]}
    return {"item": id, "attributes": attributes | {"words": int(articles.words[number])}}


def moments_of(random: np.random.Generator, count: int, days: int) -> np.ndarray:
    hours = 24 * random.integers(days, size=count) + random.choice(24, count, p=_TRAFFIC)
    return np.sort(_START + hours * _HOUR + random.integers(_HOUR, size=count))


def publish(random: np.random.Generator, days: int) -> Articles:
    count = _ARTICLES_A_DAY * (days + 1)  # from a day early, so that the first reader finds a full page
    first, quality = random.integers(len(_TOPICS), size=count), random.normal(0, 0.6, count)
    return Articles(
        published=moments_of(random, count, days + 1) - _DAY,
        topics=np.stack([first, (first + random.integers(1, len(_TOPICS), count)) % len(_TOPICS)], 1),
        words=random.lognormal(6.3, 0.6, count).astype(int),
        quality=quality,
        billing=0.5 * quality + random.normal(0, 0.5, count),
        lifetime=random.lognormal(np.log(4 * _HOUR), 0.5, count),
        traits=random.normal(0, 0.35, (count, _TRAITS)),
    )


def _browse(
    random: np.random.Generator, articles: Articles, visits: np.ndarray, likes: np.ndarray, on_phone: float
) -> Iterator[tuple[int, str, np.ndarray, int]]:
    """One reader's slates: the time, the device, the articles in page order, and the place of the click."""
    appeal = (
        articles.quality + likes[articles.topics[:, 0] // 4] + articles.traits @ random.normal(size=_TRAITS)
    )
    appeal += random.normal(0, 0.35, len(_TOPICS))[articles.topics].sum(1)
    length = np.log(articles.words / 500)
    shown, read, now = np.zeros(len(appeal)), np.zeros(len(appeal)), 0
    for start in visits.tolist():
        now, phone = max(now, start), random.random() < on_phone
        for _ in range(random.geometric(0.4)):
            newest = articles.published.searchsorted(now, "right")
            offer = np.arange(max(newest - _ON_OFFER, 0), newest)
            age = now - articles.published[offer]
            prominence = articles.billing[offer] - 2 * np.log1p(age / (2 * _HOUR))
            size = min(5 + int(random.gamma(2, 3.2 if phone else 4.8)), 30)
            page = np.argsort(-prominence - random.gumbel(size=len(offer)))[:size]
            items = offer[page]
            pull = appeal[items] - 1.5 * np.log1p(age[page] / articles.lifetime[items])
            pull -= 0.6 * np.log1p(shown[items]) + 4 * read[items]
            # A small screen hides more of the page, and puts people off long reads.
            pull -= (0.6 if phone else 0.35) * np.log1p(np.arange(size))
            pull += (-0.4 if phone else 0.2) * length[items]
            click = int(np.argmax(pull + random.gumbel(size=size)))
            yield now, _DEVICES[not phone], items, click
            shown[items] += 1
            read[items[click]] = 1
            now += 10 + int(random.exponential(120))


def write_csv(path: Path, header: str, rows: Iterable[Iterable[object]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(f"{header}\n")
        csv.writer(file, lineterminator="\n").writerows(rows)
    return path
