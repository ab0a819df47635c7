from hf_dnatok_cli import app

app(prog_name="hf-dnatok")
