import threading

from popstudy.studies.runner import progress


def test_track_fits_logs_the_innermost_block_and_sums_nested_counts(monkeypatch):
    condition = threading.Condition()
    lines = []

    def record_line(line):
        with condition:
            lines.append(line)
            condition.notify()

    def wait_for_text(text):
        with condition:
            return condition.wait_for(lambda: any(text in line for line in lines), timeout=20)

    monkeypatch.setattr(progress, "LOG_INTERVAL_S", 0.01)
    monkeypatch.setattr(progress, "print_status", record_line)
    with progress.track_activity("reading"):
        assert wait_for_text("reading, after 0:00:0")
        with progress.track_fits("audit", 10) as outer, progress.track_fits("part", 3) as inner:
            inner(3)
            outer(2, skipped=True)
            assert wait_for_text("audit: 3 of 8 fits")
