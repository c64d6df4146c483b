"""The method comparison of Mai and Carson-Berndsen (sections 5.3 to 7): its runs, tables and figure."""
