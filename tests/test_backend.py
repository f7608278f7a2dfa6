import gc

import retinacast.backend  # noqa: F401


def test_the_garbage_collector_is_on_again_after_the_import():
    assert gc.isenabled()
