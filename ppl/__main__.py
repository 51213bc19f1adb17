from ppl.cli import command

command()
