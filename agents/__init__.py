"""The Faust agents (consume), and the two pipelines that ship with streamapp."""
