"""Getting a plan's runs trained. The only code that knows submitit."""
