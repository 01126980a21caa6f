"""The config and command reference says what the code does."""

from support.reference import COMMAND, COMMAND_PAGE, CONFIG_PAGE, KEYS, commands, current_pages


def test_the_generated_parts_are_current():
    for page, text in current_pages().items():
        assert page.read_text() == text, "run `make docs`"


def test_every_section_of_the_config_and_every_command_is_generated():
    assert len(KEYS.findall(CONFIG_PAGE.read_text())) == 6
    assert sorted(name for _, name in COMMAND.findall(COMMAND_PAGE.read_text())) == sorted(dict(commands()))


def test_every_flag_is_explained():
    for name, command in commands():
        assert all(each.help for each in command.params if each.param_type_name != "argument"), name
