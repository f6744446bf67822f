"""The pages that each worker serves beside Faust's own."""
