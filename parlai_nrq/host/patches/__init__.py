"""Every change to ParlAI. A patch takes the module that has just loaded; its docstring gives the reason."""

PATCHES: dict[str, tuple[str, ...]] = {
    "parlai.agents.local_human.local_human": ("chatting.read_lines_as_typed",),
    "parlai.core.agents": ("mistakes.check_model_files", "noise.skip_opt_warnings"),
    "parlai.core.build_data": ("locations.serve_our_zoo",),
    "parlai.core.dict": ("storage.write_text_atomically", "noise.skip_placeholder_notice"),
    "parlai.core.loader": ("mistakes.name_unknown_agents_and_tasks",),
    "parlai.core.opt": (
        "storage.read_opts_safely",
        "storage.write_text_atomically",
        "noise.skip_opt_listing",
    ),
    "parlai.core.params": (
        "locations.keep_data_in_cache",
        "mistakes.shorten_usage_errors",
        "mistakes.accept_flag_equals_value",
        "defaults.add_implied_flags",
    ),
    "parlai.core.script": ("commands.load_one_command",),
    "parlai.core.worlds": ("multitask.take_tasks_in_turn", "training.shield_background_workers"),
    "parlai.nn.lr_scheduler": ("libraries.drop_verbose",),
    "parlai.scripts.build_dict": ("training.build_dictionary_if_needed",),
    "parlai.scripts.display_model": ("mistakes.require_model",),
    "parlai.scripts.eval_model": ("defaults.default_to_shipped_model", "mistakes.check_report_files"),
    "parlai.scripts.interactive": ("defaults.default_to_shipped_model", "chatting.let_world_run_interactive"),
    "parlai.scripts.multiprocessing_train": ("distributed.prepare_launch",),
    "parlai.scripts.self_chat": ("defaults.default_to_shipped_model", "chatting.let_world_run_self_chat"),
    "parlai.scripts.train_model": (
        "storage.write_text_atomically",
        "multitask.add_flag",
        "noise.skip_dictionary_notice",
        "training.prepare_runs",
        "training.resume_faithfully",
        "training.choose_validation_metric",
        "training.print_next_steps",
    ),
    "parlai.utils.bpe": ("storage.write_text_atomically",),
    "parlai.utils.distributed": ("distributed.run_on_cpus", "distributed.accept_torchrun"),
    "parlai.utils.fsdp": ("distributed.skip_join_on_cpus",),
    "parlai.utils.pickle": ("storage.read_models_safely",),
    "parlai.utils.torch": ("storage.write_models_atomically",),
    "projects": ("locations.share_projects",),
}

_LAZY_SKLEARN = "parlai_nrq.host.lazy_sklearn"
# While one of these modules loads, its import of the first name gets the second.
STAND_INS = {
    # It wants only Pool, which is the same in both, and torch would add seconds to every command.
    "parlai.core.build_data": ("torch.multiprocessing", "multiprocessing"),
    "parlai.core.opt": ("pkg_resources", "parlai_nrq.host.presets"),
    # BlenderBot 2 imports all four, and they would add a second to each of its commands.
    "parlai.agents.rag.retrievers": ("sklearn.feature_extraction.text", _LAZY_SKLEARN),
    "parlai.agents.tfidf_retriever.tfidf_retriever": ("sklearn", _LAZY_SKLEARN),
    "parlai.agents.tfidf_retriever.utils": ("sklearn.utils", _LAZY_SKLEARN),
    "parlai.core.torch_classifier_agent": ("sklearn.metrics", _LAZY_SKLEARN),
}
