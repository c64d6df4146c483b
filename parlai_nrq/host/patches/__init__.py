"""Every change to ParlAI. A patch takes the module that has just loaded; its docstring gives the reason."""

PATCHES: dict[str, tuple[str, ...]] = {
    "parlai.core.build_data": ("locations.serve_our_zoo",),
    "parlai.core.opt": (),
    "parlai.core.params": ("locations.keep_data_in_cache",),
    "parlai.nn.lr_scheduler": ("libraries.drop_verbose",),
    "projects": ("locations.share_projects",),
}
