from koordlet.engine.notices import Notices
from koordlet.model.plan import Injection, Plan


def test_a_container_is_restarted_once_and_only_when_it_could_start_again():
    restarted = []
    notices = Notices(lambda container_id, title: restarted.append(container_id))
    for obstacle, expected in (("its GPU is not found", []), ("", ["c"]), ("", ["c"])):
        injections = {"c": Injection(obstacle=obstacle)}
        notices.take(Plan("u", "default/u", injections=injections, missed={"c": ["a card"]}))
        assert (restarted, notices.missed_containers) == (expected, 1)
    notices.take(Plan("u", "default/u"))
    assert notices.missed_containers == 0
