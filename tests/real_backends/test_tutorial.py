from manual import ROOT, follow


def test_the_tutorial_prints_what_it_says(tmp_path):
    assert follow(ROOT / "docs/tutorial.md", tmp_path) == 4
