"""What a newer surface takes from the users of an older one."""


def breaks(old, new):
    """A line for each. Additions are free, unless they are required."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name in filter(new.__contains__, old):
        for fact, was in old[name].items():
            if not _keeps(fact, was, now := new[name].get(fact)):
                found.append(f"{name}: {fact} was {was}, and is {now}")
    return found


def _keeps(fact, was, now):
    if fact == "required":
        return now is not None and set(now) <= set(was)
    if fact == "choices" and now is None:  # any value will do
        return True
    return set(was) <= set(now or ()) if isinstance(was, list) else was == now
