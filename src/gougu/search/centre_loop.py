"""The compiled loop that gives each row its nearest centre. Rows are the tile's queries, and centres its rows.

The root of a key, a *radius*, obeys the triangle inequality. So a row keeps a ceiling on the radius to its own
centre and, for each group of centres, a floor under the radius to any other. When the centres move, these give
way by as much, and a row meets only the groups whose floor is no longer above its ceiling.
"""

import math
from typing import NamedTuple

import numpy as np

from gougu.kernels.contest import FIRST, MARKS, SLOT, Contest
from gougu.kernels.intrinsics import as_index, bits_within, call, lowest_bit
from gougu.kernels.jit import helper, kernel, subroutine
from gougu.kernels.layout import Packed
from gougu.kernels.rows import Array, Ids
from gougu.search.bound import KeyMap
from gougu.search.panels import Packer
from gougu.search.scorer import SCORED, Scorer

_UP = np.float32(1 + 2.0**-21)  # covers float32's rounding of a radius, and the exact routine's
_LARGEST = np.finfo(np.float32).max  # a ceiling that every floor is under, except those of groups that have been met
_NOBODY = -1
_ALLOWANCE = 1 << 17  # a loop returns at the end of the block in which it has scored this many pairs


class Centres(NamedTuple):
    packed: Packed  # group by group
    floats: Packed  # in their own order, for duels
    panel: int
    group_size: int  # whole panels
    group_of: Ids
    drifts: Array  # how far each centre has moved, as a radius
    group_drifts: Array
    keys: KeyMap


class Standings(NamedTuple):
    """What is known of each row. A ceiling of minus infinity keeps its label for good."""

    labels: Ids
    ceilings: Array  # [block][slot]
    floors: Array  # [block][group][slot], as `kernels.floors` keeps them


class Workspace(NamedTuple):
    """One thread's. Arrays have a place for each slot of a block."""

    tile: int
    duel: int  # 0 if the rows are not coded
    loosen: int
    keep: int
    contest: Contest
    packer: Packer
    rows: Packed  # all of them, or else room for a block
    packs: bool
    unsettled: Ids
    floors: Array  # [group][slot]; infinity where the group is met, and its floor found anew
    losers: Array  # [group][slot]: the least key that a centre which was ruled out may have
    last_members: Ids  # for each group, a slot whose centre is in it
    earlier_members: Ids  # for each slot, another of the same group
    last_entries: Ids  # an entry is a marked lane of a hit
    earlier_entries: Array  # for each entry, the one before it in the same slot
    contested: Ids
    leaders: Ids  # the nearest centre among those that were scored
    distances: Array


@helper
def _list_unsettled(kept: Array, ceilings: Array, labels: Ids, centres: Centres, work: Workspace) -> int:
    """Allow for the centres' drift, and list the slots whose label is now in doubt."""
    count, lowest = 0, work.contest.cutoffs
    call(work.loosen, (kept, centres.group_drifts, len(kept), len(ceilings), work.floors, lowest))
    for slot in range(len(labels)):
        ceilings[slot] = (ceilings[slot] + centres.drifts[labels[slot]]) * _UP
        work.unsettled[count] = slot
        count += not lowest[slot] > ceilings[slot]
    return count


@helper
def _list_members(group: int, work: Workspace) -> int:
    count, slot, work.last_members[group] = 0, work.last_members[group], _NOBODY
    while slot != _NOBODY:
        work.contest.listed[count], work.floors[group, slot] = slot, math.inf
        count, slot = count + 1, work.earlier_members[slot]
    return count


@helper
def _list_doubters(group: int, ceilings: Array, work: Workspace) -> int:
    count, floors = 0, work.floors[group]
    for first in range(0, len(floors), 64):
        marks = bits_within(floors, ceilings, np.float32(-math.inf), first)
        while marks:
            slot = first + lowest_bit(marks)
            work.contest.listed[count], floors[slot] = slot, math.inf
            count, marks = count + 1, marks & (marks - 1)
    return count


@helper
def _rule_out(centre: int, slot: int, low: np.float32, centres: Centres, work: Workspace) -> None:
    losers = work.losers[centres.group_of[centre]]
    losers[slot] = low if low < losers[slot] else losers[slot]


@helper
def _score(centre: int, slot: int, row: int, upcoming: int, centres: Centres, work: Workspace, scorer: Scorer) -> None:
    leader, challenger = (work.distances[slot], work.leaders[slot]), (scorer.distance(centre, row, upcoming), centre)
    if leader[1] == _NOBODY or challenger < leader:
        leader, challenger = challenger, leader
    work.distances[slot], work.leaders[slot] = leader
    work.contest.cutoffs[slot] = min(work.contest.cutoffs[slot], centres.keys.key_above(leader[0]))
    if challenger[1] != _NOBODY:
        key_below = centres.keys.key_above(challenger[0]) * (1 - 2.0**-20) - 2.0**-118
        _rule_out(challenger[1], slot, np.float32(key_below), centres, work)


@helper
def _centre_of(entry: int, centres: Centres, work: Workspace) -> int:
    hit = entry // centres.panel
    return centres.packed.ids[work.contest.hits.heads[hit, FIRST] + entry - hit * centres.panel]


@helper
def _enter(entry: int, slot: int, centres: Centres, work: Workspace) -> None:
    """Link an entry to its slot's others, unless a duel with the last of them rules one out."""
    last = work.last_entries[slot]
    work.earlier_entries[entry], work.last_entries[slot] = last, entry
    if last == _NOBODY or not work.duel:
        return
    holder, challenger = _centre_of(last, centres, work), _centre_of(entry, centres, work)
    query = work.rows, work.contest.positions[slot], work.packer.frame.heavy
    verdict = call(work.duel, (centres.floats, holder, challenger, query))
    if verdict:
        winner, loser, beaten = (last, entry, challenger) if verdict > 0 else (entry, last, holder)
        work.earlier_entries[winner], work.last_entries[slot] = work.earlier_entries[last], winner
        _rule_out(beaten, slot, work.contest.hits.lows[loser], centres, work)


@helper
def _chain_entries(hits: int, centres: Centres, work: Workspace) -> None:
    heads, lows = work.contest.hits
    for hit in range(hits):
        slot, first, marks = heads[hit, SLOT], heads[hit, FIRST], heads[hit, MARKS]
        while marks and first + lowest_bit(marks) < len(centres.group_of):
            entry, marks = hit * centres.panel + lowest_bit(marks), marks & (marks - 1)
            if lows[entry] > work.contest.cutoffs[slot]:
                _rule_out(centres.packed.ids[first + entry - hit * centres.panel], slot, lows[entry], centres, work)
            else:
                _enter(entry, slot, centres, work)


@subroutine
def _judge(
    hits: int,
    is_final: bool,
    first_row: int,
    slots: Ids,
    centres: Centres,
    work: Workspace,
    scorer: Scorer,
) -> None:
    """A centre that alone is left within its row's cut-off wins unscored, unless the row may not be finite."""
    _chain_entries(hits, centres, work)
    lows, count = work.contest.hits.lows, 0
    for slot in slots:
        entry = work.last_entries[slot]
        if entry == _NOBODY:
            continue
        if is_final and work.earlier_entries[entry] == work.leaders[slot] == _NOBODY and lows[entry] < math.inf:
            work.leaders[slot] = _centre_of(entry, centres, work)
        else:
            work.contested[count] = slot
            count += 1
    for at in range(count):
        slot, upcoming_row = work.contested[at], first_row + work.contested[min(at + 1, count - 1)]
        while work.last_entries[slot] != _NOBODY:
            entry = work.last_entries[slot]
            centre, work.last_entries[slot] = _centre_of(entry, centres, work), work.earlier_entries[entry]
            if lows[entry] > work.contest.cutoffs[slot]:
                _rule_out(centre, slot, lows[entry], centres, work)
            else:
                _score(centre, slot, first_row + slot, upcoming_row, centres, work, scorer)


@helper
def _settle(first_row: int, slots: Ids, ceilings: Array, centres: Centres, work: Workspace, scorer: Scorer) -> int:
    """Each row meets its own group first, which brings its ceiling down, and then those still in doubt."""
    contest, groups, hits, pairs = work.contest, len(centres.group_drifts), 0, 0
    for turn in range(2 * groups):
        group = turn % groups
        for slot in slots if turn == groups else slots[:0]:
            ceilings[slot] = min(math.sqrt(contest.cutoffs[slot]) * _UP, _LARGEST)
        count = _list_members(group, work) if turn < groups else _list_doubters(group, ceilings, work)
        start = group * centres.group_size
        for first in range(start, min(start + centres.group_size, len(centres.group_of)), centres.panel):
            if hits + count > len(contest.hits.heads):
                _judge(hits, False, first_row, slots, centres, work, scorer)
                hits = 0
            hits = as_index(
                call(work.tile, (centres.packed, first, work.rows, contest, count, work.losers[group], hits))
            )
            pairs += count * centres.panel
    _judge(hits, True, first_row, slots, centres, work, scorer)
    return pairs


@kernel
def assign_blocks(
    standings: Standings, centres: Centres, work: Workspace, start: int, stop: int, scorer: Scorer
) -> tuple[int, int]:
    """Returns the block to go on from, and how many pairs went through the tile."""
    contest, packer, size, pairs = work.contest, work.packer, standings.ceilings.shape[1], 0
    for block in range(start, stop):
        if scorer.tally[SCORED] >= _ALLOWANCE:
            return block, pairs
        first_row, kept, ceilings = block * size, standings.floors[block], standings.ceilings[block]
        labels = standings.labels[first_row : first_row + size]
        unsettled = work.unsettled[: _list_unsettled(kept, ceilings, labels, centres, work)]
        for at, slot in enumerate(unsettled):
            contest.positions[slot] = at if work.packs else first_row + slot
            contest.cutoffs[slot] = ceilings[slot] * ceilings[slot] * _UP
            group = centres.group_of[labels[slot]]
            work.earlier_members[slot], work.last_members[group] = work.last_members[group], slot
            work.leaders[slot] = work.last_entries[slot] = _NOBODY
            if work.packs:
                work.rows.ids[at] = first_row + slot
        if work.packs:
            call(packer.routine, (scorer.data, packer.frame, work.rows, 0, len(unsettled), packer.scratch))
        pairs += _settle(first_row, unsettled, ceilings, centres, work, scorer)
        for slot in unsettled:
            labels[slot], ceilings[slot] = work.leaders[slot], math.sqrt(contest.cutoffs[slot])
        call(work.keep, (work.floors, work.losers, kept.size, kept))
    return stop, pairs
