"""The word count example, with each kind of worker but containers."""

from harness import programs


def test_on_a_private_server_in_loopback(tmp_path):
    programs.check_wordcount(tmp_path)


def test_in_a_process(server, tmp_path):
    programs.check_wordcount(tmp_path, *programs.in_process(server))


def test_staged_to_the_boot_program(server, tmp_path):
    programs.check_wordcount(
        tmp_path, *programs.in_process(server), f"--environment_config={programs.BOOT}"
    )


def test_without_a_runner_the_error_says_what_to_do(tmp_path):
    variables = {**programs.VARIABLES, "GANTRY_BINARY": str(tmp_path / "absent")}
    finished = programs.run(
        programs.WORDCOUNT, "--input=a", "--output=b", succeeds=False, env=variables
    )
    assert "or give a --job_endpoint" in finished.stderr


def test_an_option_reaches_the_runner(case):
    errors = case("batch::closures", "--option=max_num_workers=many", succeeds=False).stderr
    assert "the runner refused the pipeline" in errors and "'many'" in errors
