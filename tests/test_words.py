from sliceway.words import as_text


def test_escapes_are_spelled_out_and_other_text_is_kept():
    assert as_text("\x1b[2J\x9b1m\x07\b\u202egpj") == r"\x1b[2J\x9b1m\x07\x08\u202egpj"
    assert as_text("[bold]損失\t█ 👩‍🔬\n") == "[bold]損失\t█ 👩‍🔬\n"
