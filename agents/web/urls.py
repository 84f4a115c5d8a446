from django.urls import URLPattern, path

from agents.web import agents, attention, editing, feeds, files, runs

urlpatterns: list[URLPattern] = [
    path("", feeds.show_home, name="home"),
    path("agents/", agents.list_agents, name="agents"),
    path("agents/new/", editing.choose_project, name="agent_new"),
    path("agents/new/<uuid:id>/", editing.create, name="agent_create"),
    path("agents/<uuid:id>/", agents.show_agent, name="agent"),
    path("agents/<uuid:id>/definition/", agents.show_definition, name="agent_definition"),
    path("agents/<uuid:id>/versions/", agents.list_versions, name="agent_versions"),
    path("agents/<uuid:id>/edit/", editing.edit, name="agent_edit"),
    path("agents/<uuid:id>/run/", agents.run_now, name="agent_run"),
    path("agents/<uuid:id>/on/", agents.switch, {"enabled": True}, name="agent_on"),
    path("agents/<uuid:id>/off/", agents.switch, {"enabled": False}, name="agent_off"),
    path("agents/<uuid:id>/archive/", agents.archive, name="agent_archive"),
    path("agents/<uuid:id>/restore/", agents.restore, name="agent_restore"),
    path("projects/<uuid:id>/gates/", editing.edit_gates, name="project_gates"),
    path("runs/", feeds.list_runs, name="runs"),
    path("runs/<uuid:id>/", runs.show_run, name="run"),
    path("runs/<uuid:id>/news/", runs.follow_run, name="run_news"),
    path("runs/<uuid:id>/steps/<int:position>/", runs.show_step, name="run_step"),
    path("runs/<uuid:id>/cancel/", runs.cancel, name="run_cancel"),
    path("runs/<uuid:id>/replay/", runs.replay, name="run_replay"),
    path("runs/<uuid:id>/fork/", runs.fork, name="run_fork"),
    path("runs/<uuid:id>/files/", files.show_files, name="run_files"),
    path("runs/<uuid:id>/files/download/", files.download_file, name="run_download"),
    path("attention/", attention.list_mine, name="attention"),
    path("attention/others/", attention.list_others, name="attention_others"),
    path("attention/past/", attention.list_past, name="attention_past"),
    path("attention/<uuid:id>/", attention.show_question, name="question"),
    path("attention/<uuid:id>/answer/", attention.answer, name="question_answer"),
]
