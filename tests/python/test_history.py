"""No default destroys a checkpoint, and a job is told what it needs to know."""

import concurrent.futures
import copy
import getpass
import logging
import math
import socket
import types
import warnings

import grpc
import pytest
import torch
import torch.distributed.checkpoint as dcp

import tensorkeep as tk

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore:torch.distributed is")]


def state_of(value):
    return {"w": torch.full((4,), float(value))}


def value_at(name):
    return tk.load(name)["w"][0].item()


def saved(steps, name="r", **options):
    run = tk.Run(name, **options)
    for step in steps:
        run.save(state_of(step), step)
    return run


def resumed(version=None, **options):
    run = tk.Run("r", **options)
    run.restore(state_of(0), version)
    return run


def steps_of(cli, *flags):
    return [int(each["name"].split("@")[1]) for each in cli.json("ls", *flags)]


def test_going_back_leaves_a_tag_with_its_bytes(cli, caplog):
    saved([1, 2, 3])
    cli("tag", "r@3", "release")
    run = resumed(1)
    assert value_at("r") == 3
    for step in (2, 3):
        run.save(state_of(10 * step), step)
    assert (value_at("r@release"), value_at("r@latest"), value_at("r@3")) == (3, 30, 30)
    assert {value_at(each.name_by_id) for each in run.checkpoints() if each.step == 3} == {3, 30}

    [replaced] = cli.json("ls", "--deleted")
    assert "supersedes the 2 after that" in caplog.text
    assert f"tensorkeep undelete default/r@id:{replaced['id']} --overwrite" in caplog.text


def test_saving_the_restored_step_again_moves_its_tag_only_with_overwrite(cli):
    saved([1])
    cli("tag", "r@1", "release")
    run = resumed()
    run.save(state_of(2), 1)
    assert (value_at("r@release"), value_at("r@1")) == (1, 2)
    with pytest.raises(tk.InputError, match="already exists"):
        run.save(state_of(3), 1, overwrite=False)
    cli("tag", "r@1", "best")
    run.save(state_of(3), 1, overwrite=True)
    assert (value_at("r@release"), value_at("r@best")) == (1, 3)


def test_an_evaluator_needs_overwrite_and_that_can_be_undone(cli):
    tk.Run("r").save({**state_of(1), "optim": torch.randn(9)}, 5)
    evaluator, model = tk.Run("r"), state_of(0)
    evaluator.restore(model, strict=False)
    for step in (4, 5):
        with pytest.raises(tk.InputError, match="overwrite"):
            evaluator.save(model, step)
    evaluator.save(model, 5, overwrite=True)
    cli("undelete", "r@5", "--overwrite")
    assert set(tk.load("r@5")) == {"w", "optim"}


def test_a_restarted_job_keeps_the_operators_milestones_and_is_told_once(cli):
    cli("retain", "r", "--last", 2, "--every", 1000)
    saved(range(500, 3500, 500))
    run = resumed(keep_last=2)
    with pytest.warns(UserWarning, match="overrules .* every multiple of 1000") as told:
        [run.save(state_of(0), step) for step in (3100, 3200, 3300)]
    assert len(told) == 1
    assert steps_of(cli) == [1000, 2000, 3000, 3200, 3300]
    policies = cli.json("retain", "r")
    assert (policies["policy"]["every"], policies["job_policy"]["last"]) == (1000, 2)


def test_a_jobs_policy_takes_the_place_of_its_projects(cli):
    cli("retain", "default/", "--last", 1)
    with warnings.catch_warnings(action="error"):
        saved([1, 2, 3], keep_last=2)
    assert steps_of(cli) == [2, 3]
    assert cli.json("retain", "r")["policy"]["last"] == 2


def test_a_refused_save_changes_nothing(cli):
    saved(range(1, 6))
    with pytest.raises(tk.InputError, match="already exists"):
        tk.Run("r", keep_last=1).save(state_of(0), 5)
    assert steps_of(cli) == [1, 2, 3, 4, 5]
    assert cli.json("retain", "r")["policy"] is None


def test_a_new_job_under_an_old_name_is_refused(cli):
    saved([10000, 20000, 30000], keep_last=3)
    with pytest.raises(tk.InputError, match=r"step 30000.*restore.*new name"):
        saved([10, 20, 30], keep_last=3)
    assert steps_of(cli) == [10000, 20000, 30000]
    cli("rollback", "r@10000")
    saved([20000])


def test_of_two_jobs_the_later_commit_conflicts_and_says_who():
    saved([100])
    first, second = resumed(), resumed()
    first.save(state_of(1), 200)
    who = f"{getpass.getuser()}@{socket.gethostname()} committed default/r@200"
    for options in ({"step": 200}, {"step": 300}, {"step": 200, "overwrite": True}):
        with pytest.raises(tk.ConflictError, match=who):
            second.save(state_of(2), **options)
    assert second.restore(state_of(0)) == 200
    second.save(state_of(2), 300)
    first.save(state_of(1), 400, wait=False)
    with pytest.raises(tk.ConflictError):
        first.wait()


def test_a_job_that_restores_after_a_conflict_has_its_own_policy_again(cli):
    first = saved([1], keep_last=1, keep_every=10)
    resumed(keep_last=1).save(state_of(2), 2)
    first.restore(state_of(0))
    for step in (10, 15, 20, 25):
        first.save(state_of(step), step)
    assert steps_of(cli) == [10, 20, 25]


def test_a_copy_of_a_run_is_another_job():
    first = tk.Run("r")
    second = copy.deepcopy(first)
    for run in (first, second):
        run.restore(state_of(0))
    first.save(state_of(1), 1)
    with pytest.raises(tk.ConflictError):
        second.save(state_of(2), 1)


@pytest.mark.parametrize("restores", [False, True])
def test_a_jobs_checkpoints_are_turnover_only_for_a_job_that_restored_it(cli, restores):
    saved([100, 200], keep_last=2)
    run = resumed(keep_last=2) if restores else tk.Run("r", keep_last=2)
    for _ in range(4):
        run.save(state_of(0))
    assert steps_of(cli, "--deleted") == ([] if restores else [100, 200])


def test_two_jobs_that_both_found_the_run_new_conflict_too():
    first, second = resumed(), resumed()
    first.save(state_of(1), 1)
    with pytest.raises(tk.ConflictError):
        second.save(state_of(2), 2)


def test_an_operators_rollback_stops_the_job_and_labels_and_deletions_do_not(cli):
    run = saved([1, 2, 3])
    cli("tag", "r@3", "best")
    cli("rm", "r@3")
    run.save(state_of(4), 4)
    cli("rollback", "r@1")
    with pytest.raises(tk.ConflictError, match="rolled it back to default/r@1"):
        run.save(state_of(5), 5)
    assert value_at("r") == 1


def test_a_jobs_own_rollback_is_not_undone_by_its_next_save():
    saved([1, 2, 3])
    run = resumed()
    run.rollback(1)
    assert run.save(state_of(9)).step == 2
    assert [each.step for each in run.checkpoints() if not each.superseded] == [1, 2]


def test_restore_passes_over_a_bad_latest_and_goes_on_from_there(cli):
    saved([1, 2, 3])
    cli("mark", "r@3", "bad")
    run, state = tk.Run("r"), state_of(0)
    with pytest.warns(UserWarning, match=r"passing over default/r@3 \(marked bad\)"):
        assert run.restore(state) == 2
    assert state["w"][0] == 2
    assert run.save(state, 3).healthy


def test_restore_passes_over_a_latest_once_it_is_known_to_be_damaged(server):
    saved([1])
    older = set(server.objects("*.segment"))
    saved([2])
    (set(server.objects("*.segment")) - older).pop().unlink()
    with pytest.raises(tk.DamagedError):
        resumed()
    with pytest.warns(UserWarning, match=r"passing over default/r@2 \(damaged\)"):
        assert tk.Run("r").restore(state_of(0)) == 1


@pytest.mark.parametrize(("value", "words"), [(math.nan, "has NaN"), (math.inf, "has gained Inf")])
def test_restore_warns_of_values_that_are_not_finite(value, words):
    run = tk.Run("r", keep_last=1)
    assert run.restore(state_of(0), "healthy") == 0
    run.save(state_of(1), 1)
    run.save(state_of(value), 2)
    with pytest.warns(UserWarning, match=rf"""r@2 {words} in 'w'; restore\(state, "healthy"\)"""):
        assert run.restore(state_of(0)) == 2
    assert run.restore(state_of(0), "healthy") == 1


def test_a_checkpoint_records_where_it_came_from(cli):
    first = tk.Run("r").save(state_of(1), 1)
    second = resumed().save(state_of(2), 2, notes={"commit": "4f2a\n<ü>", "lr": 0.5})
    assert (first.parent, second.parent, second.parent_id) == (None, first.name, first.id)
    shown = cli.json("show", "r")
    assert [shown[key] for key in ("host", "user", "world_size", "notes")] == [
        socket.gethostname(),
        getpass.getuser(),
        1,
        {"commit": "4f2a\n<ü>", "lr": "0.5"},
    ]
    with pytest.raises(tk.InputError, match="limit"):
        tk.save(1, "other", notes={"log": "x" * 2**16})


def through_run(_):
    run = tk.Run("r", keep_last=2)
    return lambda step: run.save(state_of(step), step)


def through_one_step(_):
    run = tk.Run("r")
    return lambda step: run.save(state_of(step), 1)


def through_save(_):
    return lambda step: tk.save(state_of(step), "r@1", overwrite=True)


def through_dcp(_):
    return lambda step: dcp.save(state_of(step), storage_writer=tk.dcp.Writer(f"r@{step}"))


def through_trainer(folder, resumed_at=0):
    callback = tk.huggingface.Callback("r", keep_last=2)
    args = types.SimpleNamespace(output_dir=folder, world_size=1)
    begun = types.SimpleNamespace(
        is_world_process_zero=True, global_step=resumed_at, log_history=[]
    )
    callback.on_train_begin(args, begun, None)

    def save(step):
        (folder / f"checkpoint-{step}").mkdir()
        torch.save(state_of(step), folder / f"checkpoint-{step}/model.pt")
        state = types.SimpleNamespace(is_world_process_zero=True, global_step=step, log_history=[])
        callback.on_save(args, state, None)

    return save


def through_lightning(folder):
    checkpoints = tk.lightning.CheckpointIO("r")

    def save(step):
        for name in (f"step={step}.ckpt", "last.ckpt"):
            checkpoints.save_checkpoint(state_of(step), folder / name)
        checkpoints.remove_checkpoint(folder / f"step={step - 1}.ckpt")

    return save


@pytest.mark.parametrize(
    ("front_end", "kept", "trash"),
    [
        (through_run, 2, 0),
        (through_one_step, 1, 1),
        (through_save, 1, 1),
        (through_dcp, 2, 0),
        (through_trainer, 2, 0),
        (through_lightning, 2, 1),
    ],
)
def test_over_200_saves_the_trash_does_not_grow(front_end, kept, trash, cli, tmp_path, caplog):
    if front_end is through_dcp:
        cli("retain", "r", "--last", 2)
    save = front_end(tmp_path)
    for step in range(1, 201):
        save(step)
    assert (len(cli.json("ls")), len(cli.json("ls", "--deleted"))) == (kept, trash)
    if front_end is not through_save:
        ours = [each for each in caplog.records if each.name == "tensorkeep"]
        assert [each for each in ours if each.levelno >= logging.WARNING] == []


def test_lightning_resumes_from_the_right_one_of_two_namesakes(cli, tmp_path):
    first = tk.lightning.CheckpointIO("r")
    for value in (1, 2):
        first.save_checkpoint(state_of(value), tmp_path / f"{value}.ckpt")
    second = tk.lightning.CheckpointIO("r")
    second.load_checkpoint(tmp_path / "1.ckpt")
    second.save_checkpoint(state_of(3), tmp_path / "3.ckpt")
    assert steps_of(cli) == [1, 2, 2]
    cli("rollback", "r@2.ckpt")
    third = tk.lightning.CheckpointIO("r")
    assert third.load_checkpoint(third.latest())["w"][0] == 2
    with pytest.raises(tk.ConflictError):
        second.save_checkpoint(state_of(4), tmp_path / "4.ckpt")


def test_lightning_drops_its_last_healthy_checkpoint_only_once_it_has_another(cli, tmp_path):
    checkpoints = tk.lightning.CheckpointIO("r")
    for number, value, kept in [(1, 1, [1]), (2, math.nan, [1, 2]), (3, 3, [3])]:
        checkpoints.save_checkpoint(state_of(value), tmp_path / f"{number}.ckpt")
        checkpoints.remove_checkpoint(tmp_path / f"{number - 1}.ckpt")
        assert steps_of(cli) == kept


def test_a_trainer_that_resumes_from_an_older_folder_branches(cli, tmp_path):
    saved([4, 8, 12])
    through_trainer(tmp_path, resumed_at=4)(8)
    assert steps_of(cli) == [4, 8]
    assert [each["name"] for each in cli.json("ls", "--deleted")] == ["default/r@8", "default/r@12"]


def test_a_trainer_that_did_not_resume_is_refused_under_an_old_name(cli, tmp_path):
    saved([500])
    with pytest.raises(tk.InputError, match="new name"):
        through_trainer(tmp_path)(3)


class ReleaseOneServer(grpc.GenericRpcHandler):
    """Before a real server: lacks the newer calls, and ignores a job's terms."""

    def __init__(self, channel, pb):
        self.channel, self.pb = channel, pb

    def service(self, details):
        if details.method.endswith(("/GetServerInfo", "/GetResumePoint")):
            return None

        def without_terms(raw):
            request = self.pb.BeginRequest.FromString(raw)
            request.ClearField("job")
            return request.SerializeToString()

        def forward(requests, context):
            context.send_initial_metadata(())
            is_begin = details.method.endswith("/Begin")
            requests = map(without_terms, requests) if is_begin else requests
            try:
                yield from self.channel.stream_stream(details.method)(requests)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(forward)


def test_a_run_warns_of_a_server_without_conditional_commits_and_still_works(channel, pb, cli):
    old = grpc.server(concurrent.futures.ThreadPoolExecutor(8), [ReleaseOneServer(channel, pb)])
    address = f"127.0.0.1:{old.add_insecure_port('127.0.0.1:0')}"
    old.start()
    try:
        with pytest.warns(UserWarning, match="too old for conditional commits"):
            saved([1, 2, 3, 3], server=address, keep_last=2)
        with pytest.warns(UserWarning, match="too old"):
            assert tk.Run("r", server=address).restore(state_of(0)) == 3
    finally:
        old.stop(None)
    assert steps_of(cli) == [2, 3]
