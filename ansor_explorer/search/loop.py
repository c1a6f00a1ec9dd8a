"""The search loop (figure 4 of the paper): propose, rank, measure, learn, and again.

These are generators. They name each phase before doing it, so that whoever drives them can pause,
step, or let another search have the machine.
"""

from collections.abc import Generator, Iterator

from ..journal.events import Phase
from .parts import Parts
from .plan import Plan
from .search import Search


def phases(search: Search) -> Generator[Phase, None, str]:
    """Search until the budget is spent, and return the reason for ending."""
    if not search.tasks:
        yield "derive"
        if not search.derive():  # the sketches (section 4.1)
            return search.ending()
    done = search.trials.count
    search.open()
    while True:
        while search.edits:
            yield from measure(search, search.edits.popleft())
        if not (allocation := search.allocate()):  # the task scheduler (section 6)
            break
        if search.ranker.wants_training:
            yield "train"
            search.learn()  # the cost model, from all trials so far (section 5.2)
        plan = search.begin_round(allocation)
        yield from propose(plan, search.parts)
        if not plan.halt():
            rank(plan)
            yield from measure(search, plan)
            search.end_round(plan)
    if search.trials.count > done:
        if not search.budget.stopped():
            yield "measure"
        search.trials.conclude()
    return search.ending()


def propose(plan: Plan, parts: Parts) -> Iterator[Phase]:
    """In the paper: sample a population at random (section 4.2), and evolve it (section 5.1)."""
    yield "sample"
    for opener in parts.openers:  # these take their places before anything is sampled
        plan.pick(opener.order(plan, plan.scored(plan.ask(opener))), opener.places(plan))
    if plan.hurried and plan.picked and not plan.task.measured:
        plan.size = len(plan.picked)  # a first result is worth more than a full round
    for proposer in parts.proposers:
        yield proposer.phase
        if plan.free and not plan.halt():
            plan.proposals.append((proposer, plan.ask(proposer)))


def rank(plan: Plan) -> None:
    """Fill the round by predicted speed. A later proposer refines the earlier, so it goes first."""
    plan.drop_switched_off()
    ranked = []
    for proposer, candidates in reversed(plan.proposals):
        ranked.append(proposer.order(plan, plan.scored(candidates)))
        plan.pick(ranked[-1], proposer.places(plan))
    for candidates in reversed(ranked):  # places that one could not fill go to the others
        plan.pick(candidates, plan.free)


def measure(search: Search, plan: Plan) -> Iterator[Phase]:
    """Build, check and time the picked programs. Each result is an example for the cost model."""
    search.announce(plan)
    off = plan.task.off
    for _ in search.trials.measure(plan):
        yield "measure"
        if not plan.edited and (search.edits or plan.task.off != off):
            break  # the user has stepped in: plan again
    search.trials.finish(plan)
