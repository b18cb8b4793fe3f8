from ringdoctor.command_lines.listings import command_of_cmdline, outline


def test_a_listing_that_does_not_parse_keeps_no_command():
    assert outline("  7 1.5 login hush\nhush 8\n") == "  7 1.5 …\n…"
    assert outline("") == ""


def test_a_title_that_a_process_set_is_read_as_joined_words():
    assert command_of_cmdline("/v/python a.py --key a hush.py\0\0\0") == "/v/python a.py --key …"
